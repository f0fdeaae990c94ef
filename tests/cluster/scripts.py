"""Scripts whose side effects show what ran, where, and beside what."""

GATED = 'echo "$WHERE" >> "$OUT/started"; echo "on $WHERE"; while [ ! -e "$OUT/go" ]; do sleep 0.05; done'

NOTE_JOB = """
import os, runner

class Note(runner.Task):
    def invoke(self, context):
        with open(os.environ["OUT"] + "/jobs", "a") as file:
            file.write(f"{context.payload} {os.environ['WHERE']}\\n")
"""

# For a payload of a key and a number. It notes -1 if the kernel's file lock shows an overlap.
# Some jobs fail once, and some continue once.
ORDERED = """
import fcntl, os, runner

class Ordered(runner.Task):
    def invoke(self, context):
        key, number = context.payload
        with open(f"{os.environ['OUT']}/key-{key}", "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                number = -1
            file.write(f"{number} {os.environ['WHERE']}\\n")
        if number % 50 == 20 and context.attempt == 1:
            raise ValueError
        if number % 50 == 40 and not os.environ["TASK_CURSOR"]:
            with open(os.environ["TASK_REPORT"], "a") as report:
                report.write("cursor=1\\ncontinue=true\\n")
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
