"""Scripts whose side effects show what ran, where, and beside what."""

GATED = 'echo "$WHERE" >> "$OUT/started"; echo "on $WHERE"; while [ ! -e "$OUT/go" ]; do sleep 0.05; done'

NOTE_JOB = """
import os, runner

class Note(runner.Task):
    def invoke(self, context):
        with open(os.environ["OUT"] + "/jobs", "a") as file:
            file.write(f"{context.payload} {os.environ['WHERE']}\\n")
"""


def exclusive(name):
    """A script that nothing of this name may run beside. It goes on for as long as $OUT/hold-HOST exists.

    It adds its host to $OUT/NAME, or a line to $OUT/shared if it is not alone. The kernel's file lock is the evidence:
    it is held for as long as any process of the run is alive, however the run ends.
    """
    return f"""
        exec 9>> "$OUT/{name}"
        flock -n 9 || {{ echo "{name}: run $TASK_RUN_ID on $WHERE" >> "$OUT/shared"; exit 1; }}
        echo "$WHERE" >&9
        while sleep 0.2; [ -e "$OUT/hold-$WHERE" ]; do :; done
    """


def lines_of(numbers):
    """For `post --stdin`."""
    return "".join(f"{number}\n" for number in numbers)
