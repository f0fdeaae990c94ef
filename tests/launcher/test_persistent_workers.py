import json
import os
import signal
from datetime import datetime

import pytest

from runner.launcher.protocol import Returned, Started
from tests.harness import is_alive, wait_for

TASK = """
    import os, sys, time, runner, helper

    class Counter(runner.Task):
        count = 0

        def invoke(self, context):
            self.count += 1
            print(os.getpid(), self.count, helper.V, os.environ["TASK_RUN_ID"])
            exec(context.payload or "")

    if __name__ == "__main__":
        sys.exit("run as the main module")
"""


@pytest.fixture(params=[True, False], ids=["warm", "cold"])
def program(rig, request):
    rig.write("helper.py", "V = 'a'")
    return rig.program("a.py", TASK, persistent=True, warm=request.param)


def words(rig, program, code="", **fields):
    return rig.run(program, payload=json.dumps(code), **fields).out.split()


def chain(rig, program, *codes):
    runs = []
    for code in codes:
        follows = runs[-1] if runs else 0
        runs.append(rig.start(program, payload=json.dumps(code), follows=follows, max_wait_ms=50, flush=False))
    return runs


def test_each_worker_keeps_its_process_through_failures(rig, program):
    pid = words(rig, program)[0]
    failed = rig.run(program, payload='"1 / 0"')
    assert (failed.status, failed.message) == ("failed", "ZeroDivisionError: division by zero")
    assert "Traceback" in failed.stderr_tail
    assert words(rig, program, "x = '" + "x" * 900_000 + "'") == [pid, "3", "a", "3"]
    assert words(rig, program, worker=1)[1] == "1"


def test_runs_for_a_busy_worker_wait_their_turn(rig, program):
    runs = [rig.start(program, flush=False) for _ in range(4)]
    assert [rig.wait(run).out.split()[1] for run in runs] == ["1", "2", "3", "4"]


def test_a_crash_a_timeout_an_edit_or_retirement_replaces_the_process(rig, program):
    assert rig.run(program, payload='"os._exit(3)"').exit_code == 3
    assert rig.run(program._replace(timeout=300), payload='"time.sleep(99)"').status == "timed_out"
    pid, count, *_ = words(rig, program)
    assert count == "1"
    rig.write("helper.py", "V = 'b'")
    new, *rest = words(rig, program)
    assert rest[:2] == ["1", "b"]
    assert not is_alive(int(pid))
    rig.link.retire(program.task)
    rig.until(lambda: not is_alive(int(new)))
    assert words(rig, program)[1] == "1"


def test_hooks_run_once_and_active_is_asked_each_time(rig):
    hook = "import os\nprint('hook')\ndef active(): return 'OFF' not in os.environ\ndef provide(): return {'db': 7}"
    rig.write("_bootstrap.py", hook)
    text = "import runner\nclass A(runner.Task):\n    db: int\n    def invoke(self, context): print(self.db)"
    program = rig.program("a.py", text, persistent=True)
    results = [rig.run(program, variables=variables) for variables in ({"OFF": "1"}, {}, {"OFF": "1"}, {})]
    assert [(r.status, r.out) for r in results] == [
        ("skipped", "hook\n"),
        ("succeeded", "7\n"),
        ("skipped", ""),
        ("succeeded", "7\n"),
    ]


def test_a_chain_runs_in_order_and_each_run_has_its_own_output_and_report(rig, program):
    words(rig, program)
    code = "context.progress(self.count); print(os.environ.get('TASK_LAST_EXECUTION_DATE'))"
    results = [rig.wait(run) for run in chain(rig, program, *[code] * 30)]
    done = [result for result in results if not isinstance(result.last, Returned)]  # A loaded machine may cut it short.
    assert done == results[: len(done)]
    for number, result in enumerate(done, 2):
        assert result.out.split()[1] == str(number)
        assert result.events[-2].progress == number
    for before, after in zip(done, done[1:], strict=False):
        assert round(datetime.fromisoformat(after.out.split()[4]).timestamp() * 1000) == before.started_at
    assert rig.run(program, follows=done[-1].run).status == "succeeded"


@pytest.mark.parametrize("code", ["1 / 0", "os._exit(0 + 1)", "time.sleep(99)"])
def test_a_chain_is_returned_behind_a_failure_or_a_slow_run(rig, program, code):
    words(rig, program)
    first, *rest = chain(rig, program, code, *[""] * 2000)
    assert all(rig.wait(run).events == [Returned(run)] for run in rest)
    assert isinstance(rig.run(program, follows=first, max_wait_ms=50).last, Returned)


def test_two_failures_in_a_row_replace_the_process(rig, program):
    counts = [words(rig, program, code)[1] for code in ("1 / 0", "", "1 / 0", "1 / 0", "1 / 0", "")]
    assert counts == ["1", "2", "3", "4", "1", "2"]


@pytest.mark.parametrize(
    "code",
    [
        "print(open(context.payload_file).read())",
        "print(open(os.environ['TASK_PAYLOAD_FILE']).read())",
        "import json; print(json.dumps(runner.Context().payload))",
        "os.system('cat $TASK_PAYLOAD_FILE')",
        "import subprocess; subprocess.run('cat $TASK_PAYLOAD_FILE', shell=True)",
    ],
)
def test_the_payload_has_a_file_for_whoever_asks(rig, program, code):
    for text in (json.dumps(code), json.dumps(f"{code}  # Another.")):
        assert text in rig.run(program, payload=text).out
    assert words(rig, program, f"import glob; print(glob.glob('{rig.folder}/*/*.json'))")[-1] == "[]"


HANDLERS = ["sys.exit(0)", "os._exit(0)", "(time.sleep(0.2), sys.exit(0))", "(time.sleep(0.2), os._exit(0))"]


@pytest.mark.parametrize("handler", HANDLERS)
def test_a_job_that_never_began_in_an_exiting_process_runs_in_a_new_one(rig, program, handler):
    code = f"import signal; signal.signal(15, lambda *_: (open('handling', 'w'), {handler}))"
    pid = words(rig, program, code)[0]
    os.kill(int(pid), signal.SIGTERM)
    wait_for((rig.root / "handling").exists)
    result = rig.run(program)
    assert (result.status, result.out.split()[1]) == ("succeeded", "1")
    assert sum(isinstance(event, Started) for event in result.events) == 2  # The second ends the new set-up.


@pytest.mark.parametrize("handler", HANDLERS[:2])
def test_a_run_that_a_signal_handler_cuts_short_has_failed(rig, program, handler):
    code = f"import signal as s; s.signal(15, lambda *_, s=s: (s.signal(15, s.SIG_DFL), {handler})); s.raise_signal(15)"
    assert "before the run was done" in rig.run(program, payload=json.dumps(code)).message
    assert rig.run(program, payload='"sys.exit(0)"').status == "succeeded"


def test_so_has_one_that_a_handler_of_the_event_loop_cuts_short(rig):
    text = """
        import asyncio, os, sys, runner
        class A(runner.Task):
            async def invoke(self, context):
                asyncio.get_running_loop().add_signal_handler(15, sys.exit, 0)
                os.kill(os.getpid(), 15)
                await asyncio.sleep(99)
    """
    assert "before the run was done" in rig.run(rig.program("a.py", text, persistent=True)).message
