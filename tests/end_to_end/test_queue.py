"""Posted jobs, class tasks and listeners."""

import json
import shutil
from pathlib import Path

import pytest

RECORD = 'cat "$TASK_PAYLOAD_FILE" >> "$OUT/$TASK_NAME"; echo >> "$OUT/$TASK_NAME"'
COUNTER = """
import os, runner

class Counter(runner.Task):
    calls = 0

    def invoke(self, context):
        self.calls += 1
        with open(os.environ["OUT"] + "/calls", "a") as file:
            print(context.payload, context.iterations, self.calls, file=file)
        print("job", context.payload)
        if context.payload == "crash":
            os._exit(9)
        if context.payload == "raise":
            raise ValueError("no good")
"""


@pytest.fixture
def queue(project):
    """A project that has a state, and no runner."""
    project.cli("tick")
    return project


def post_all(project, task, payloads, *flags):
    project.cli("post", task, "--stdin", *flags, input="".join(f"{json.dumps(payload)}\n" for payload in payloads))


def test_jobs_posted_with_no_runner_run_in_order_with_their_payload_as_written(queue):
    queue.shell("a.sh", "@queue", RECORD)
    queue.cli("post", "a", "--payload", '{"é": 1.10, "n": 12345678901234567890}')
    post_all(queue, "a", range(30))
    queue.cli("post", "a", "--delay", "1h")
    queue.cli("tick")
    assert queue.lines("a.sh") == ['{"é": 1.10, "n": 12345678901234567890}', *map(str, range(30))]
    (delayed,) = queue.json("jobs")
    assert delayed["state"] == "delayed"
    queue.cli("jobs", "cancel", delayed["id"])
    assert queue.json("jobs") == []


def test_a_name_is_accepted_once_even_after_its_job_ended(queue):
    queue.shell("a.sh", "@queue", RECORD)
    first = queue.json("post", "a", "--name", "key")
    queue.cli("tick")
    assert queue.json("post", "a", "--name", "key") == first | {"duplicate": True}
    assert queue.json("jobs") == []


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("{oops}", "not valid JSON"),
        ("NaN", "not valid JSON"),
        ("1e999", "too large"),
        (f'"{"x" * 1_000_000}"', "1 MB"),
        ("[" * 5000 + "]" * 5000, "nested"),
    ],
    ids=["syntax", "nan", "infinite", "size", "depth"],
)
def test_nothing_of_a_refused_bulk_post_is_stored(queue, line, reason):
    queue.shell("a.sh", "@queue")
    assert reason in (error := queue.cli("post", "a", "--stdin", input=f"1\n{line}\n3\n", code=1).stderr)
    assert "line 2" in error and queue.json("jobs") == []


def test_a_job_that_used_up_its_retries_stays_to_inspect_and_retry(queue):
    queue.shell("a.sh", "@queue @retryDelay 10ms", 'test -e "$OUT/fixed" || { echo broken >&2; exit 1; }')
    queue.watch()
    queue.cli("post", "a", "--payload", "[7]")
    (job,) = queue.until(lambda: queue.json("jobs", "--status", "failed"))
    assert [run["attempt"] for run in queue.runs()] == [1, 2, 3, 4]
    assert queue.json("jobs", "show", job["id"])["payload"] == [7] and "broken" in job["error"]
    (queue.out / "fixed").touch()
    queue.cli("jobs", "retry", "--task", "a")
    queue.await_runs("a", "succeeded")


def test_jobs_of_a_paused_or_deleted_task_wait_visibly(queue):
    script = queue.shell("a.sh", "@queue", RECORD)
    runner = queue.watch()
    queue.cli("pause", "a")
    queue.cli("post", "a", "--payload", "1")
    assert queue.json("jobs")[0]["waits_for"] == "its task is paused"
    script.unlink()
    runner.logged("removed a.sh")
    assert "deleted" in queue.json("jobs")[0]["waits_for"]
    queue.cli("post", "a", code=1)
    queue.shell("a.sh", "@queue", f"# Back again.\n{RECORD}")
    queue.cli("resume", "a")
    assert queue.await_lines("a.sh") == ["1"]


def test_a_queues_limit_holds_across_tasks(queue):
    queue.write("scriptrunner.toml", "queues = { mail = 1 }\n")
    for name in "ab":
        queue.shell(f"{name}.sh", "@queue mail @workers 3", 'set -e; mkdir "$OUT/in"; sleep 0.01; rmdir "$OUT/in"')
        post_all(queue, name, range(8))
    queue.cli("tick")
    assert [run["status"] for run in queue.runs()] == ["succeeded"] * 16


def test_a_flood_starves_neither_other_queues_nor_schedules(queue):
    queue.shell("flood.sh", "@queue bulk @workers 4", "sleep 0.05")
    queue.shell("urgent.sh", "@queue", RECORD)
    queue.shell("clock.sh", "@every 1s", 'echo >> "$OUT/clock"')
    post_all(queue, "flood", range(20_000))
    queue.watch("--max-parallel", 2)
    queue.cli("post", "urgent")
    queue.await_lines("urgent.sh")
    queue.await_lines("clock", 2)
    assert queue.json("jobs", "--task", "flood", "--status", "ready", "--limit", 1)


def test_a_cursor_goes_through_continuations_and_retries_but_not_to_the_next_job(queue):
    body = """
        echo "$TASK_ATTEMPT:$TASK_CURSOR" >> "$OUT/seen"
        echo "cursor=${TASK_CURSOR}x" >> "$TASK_REPORT"
        case "$TASK_CURSOR" in "") echo continue=true >> "$TASK_REPORT";; x) exit 1;; esac
    """
    queue.shell("a.sh", "@queue @retryDelay 10ms", body)
    queue.watch()
    for count, name in ((3, "one"), (6, "two")):
        queue.cli("post", "a", "--name", name)
        queue.await_lines("seen", count)
    assert queue.lines("seen") == ["1:", "1:x", "2:xx"] * 2


def test_a_class_task_keeps_its_state_and_each_call_is_a_run(queue):
    queue.python("counter.py", "@queue @retries 0", COUNTER)
    payloads = [*range(300), "raise", *range(300), "crash", "last"]
    post_all(queue, "counter", payloads)
    queue.cli("tick", code=1)
    calls = [line.split() for line in queue.lines("calls")]
    assert [call[0] for call in calls] == list(map(str, payloads))
    assert [int(call[1]) for call in calls] == [*range(301), *range(300, 601), 600]
    assert [int(call[2]) for call in calls] == [*range(1, 603), 1]
    runs = queue.runs()
    assert len(runs) == len(payloads)
    assert queue.cli("logs", runs[300]["id"]).stdout.count('  File "') == 1
    assert queue.cli("logs", runs[250]["id"]).stdout == "job 250\n"
    assert [job["payload"] for job in queue.json("jobs", "--status", "failed")] == ["raise", "crash"]


def test_a_slow_job_does_not_hold_back_those_that_were_claimed_with_it(queue):
    body = """
        import os, time, runner

        class Work(runner.Task):
            def invoke(self, context):
                while context.payload == 400:
                    time.sleep(1)
                with open(os.environ["OUT"] + "/done", "a") as file:
                    print(context.payload, file=file)
    """
    queue.python("work.py", "@queue @workers 2", body)
    post_all(queue, "work", range(1000))
    queue.watch()
    assert sorted(map(int, queue.await_lines("done", 999))) == [n for n in range(1000) if n != 400]


def test_listeners_hear_the_tasks_they_allow_in_order_and_delay_nothing(queue):
    queue.write(
        "plain.sh",
        "#!/bin/sh\n# @listener\n# @allow DB/*\n# @deny *skip*\n"
        'echo "$TASK_EVENT $TASK_NAME $TASK_RUN_ID" >> "$OUT/plain"\n',
    )
    queue.write("stuck.sh", "#!/bin/sh\n# @listener\nsleep 600\n")
    queue.write(
        "classy.py",
        """
        # @listener
        import os, runner

        class Errors(runner.Listener):
            def on_error(self, event):
                with open(os.environ["OUT"] + "/classy", "a") as file:
                    print(event.error, file=file)
        """,
    )
    for name, body in (("db/skip", ""), ("other", ""), ("db/good", ""), ("db/bad", "echo oh no >&2; exit 1")):
        queue.shell(f"{name}.sh", "@schedule manual", body)
    queue.watch("--max-parallel", 1)
    for name in ("db/skip", "other", "db/good", "db/bad"):
        queue.cli("run", name, code=None)
    good, bad = (run["id"] for run in queue.runs()[2:])
    expected = [
        f"start db/good.sh {good}",
        f"end db/good.sh {good}",
        f"start db/bad.sh {bad}",
        f"error db/bad.sh {bad}",
    ]
    assert queue.await_lines("plain", 4) == expected
    assert "oh no" in queue.await_lines("classy")[0]


def test_the_fan_out_sample_carries_on_when_it_is_killed_halfway(queue):
    shutil.copytree(Path(__file__).parents[2] / "sample_tasks", queue.tasks, dirs_exist_ok=True)
    queue.cli("check")
    # Its first attempt stays after the second batch, however long the test takes to kill it.
    sample = (queue.tasks / "statements/fan_out.py").read_text()
    queue.write("statements/fan_out.py", sample.replace("(0.5)", "(600 * (last == 10 and self.context.attempt == 1))"))
    queue.write("scriptrunner.toml", '[tasks."statements/fan_out.py"]\nschedule = "manual"\n')
    runner = queue.watch()
    queue.cli("post", "statements/fan_out")
    written = queue.home / ".cache/scriptrunner-samples/temp"
    queue.until(lambda: (written / "statement-6.txt").exists())
    (process,) = queue.processes("fan_out.py")
    process.kill()
    (retry,) = queue.await_runs("statements/fan_out", "succeeded")
    assert retry["attempt"] == 2 and "customer 5\n" not in queue.cli("logs", retry["id"]).stdout
    queue.until(lambda: len(list(written.glob("statement-*"))) == 20)
    runner.stop()
    assert {run["task"] for run in queue.runs(status="failed")} == {"statements/fan_out.py"}


def test_stop_also_ends_a_job_that_has_not_got_going(queue):
    queue.write(
        "_preload.py", 'import os, time\nopen(os.environ["OUT"] + "/loading", "w").write("\\n")\ntime.sleep(600)\n'
    )
    queue.python("a.py", "@queue")
    queue.watch()
    queue.cli("post", "a")
    queue.await_lines("loading")
    queue.cli("stop", "a")
    assert [job["state"] for job in queue.json("jobs")] == ["failed"]
    assert [run["status"] for run in queue.runs()] == ["stopped"]


def test_a_class_tasks_process_does_not_grow_and_its_children_see_each_runs_variables(queue):
    body = """
        import os, psutil, runner

        class Work(runner.Task):
            def invoke(self, context):
                if context.payload in (2000, 11999):
                    assert os.environ["TASK_ITERATIONS"] == str(context.payload)
                    os.system(f'echo "$TASK_ITERATIONS {psutil.Process().memory_info().data}" >> "$OUT/seen"')
    """
    queue.python("work.py", "@queue", body)
    post_all(queue, "work", range(12_000))
    queue.cli("tick")
    (first, early), (last, late) = (map(int, line.split()) for line in queue.lines("seen"))
    assert (first, last) == (2000, 11999) and late - early < 1_000_000
