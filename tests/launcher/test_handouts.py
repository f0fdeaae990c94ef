"""Quick runs that a worker performs many at a time have the same records, and obey the same limits, as any other."""

import json
import os
import random
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from runner.launcher.protocol import Ended, Output, Reported, Returned, Start, Started
from tests.harness import wait_for
from tests.launcher.rig import Rig, patch_launchers, repeat_until_handed_out

TASK = """
    import contextlib, os, signal, sys, time, runner

    class Job(runner.Task):
        ran = os.open("ran", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        chosen = os.open("chosen", os.O_WRONLY | os.O_APPEND | os.O_CREAT)  # Creating it later would end a handout.

        def invoke(self, context):
            os.write(self.ran, b"%d " % context.run_id)
            print("out", os.environ["TASK_RUN_ID"])
            exec(context.payload or "")

        def log(self, context):
            for entry in os.scandir(os.path.dirname(context.report)):
                if entry.name.endswith(".handout"):
                    with contextlib.suppress(OSError), open(entry, "rb") as file:
                        return file.read()
            return b""
"""
SECRET = "opensesame123"
# It runs the code only in a run that the worker took by itself, from a handout that is still open.
IN_HANDOUT = """
if not os.fstat(self.chosen).st_size and self.log(context).endswith(b"T"):
    os.write(self.chosen, b"%d" % context.run_id)
    {}
"""


@pytest.fixture
def program(rig):
    return rig.program("a.py", TASK, persistent=True, env={"API_TOKEN": SECRET})


def batch(rig, program, codes, variables=None, secrets=None, **fields):
    runs = [next(rig.ids) for _ in codes]
    first = {"TASK_RUN_ID": str(runs[0]), "TASK_ITERATIONS": "0", "TASK_ATTEMPT": "1"}
    own = {0: first, **(variables or {})}
    rig.link.launch(
        [
            Start(run, program, 0, own.get(n, {}), code and json.dumps(code), follows=n and run - 1, **fields)._replace(
                secrets=(secrets or {}).get(n, ())
            )
            for n, (run, code) in enumerate(zip(runs, codes, strict=True))
        ]
    )
    return runs


def ran(rig):
    return list(map(int, (rig.root / "ran").read_text().split()))


def assert_true_account(rig, runs):
    """Each run has one end, and ran once unless it was returned. Returns the results of those that were not."""
    results = [rig.wait(run) for run in runs]
    assert all(sum(isinstance(event, Ended | Returned) for event in result.events) == 1 for result in results)
    ended = [result for result in results if isinstance(result.last, Ended)]
    assert ended == results[: len(ended)]
    for result in ended[:-1]:
        assert (result.status, result.out.splitlines()[0]) == ("succeeded", f"out {result.run}")
    began = [run for run in ran(rig) if run >= runs[0]]
    assert began == runs[: len(ended)] or (began == runs[: len(ended) - 1] and ended[-1].status != "succeeded")
    return ended


def interrupt_a_handout(rig, program, code, meanwhile=lambda run: None, is_last=True, **fields):
    """Returns the result of the run that executed the code in the middle of a handout."""
    chosen = rig.root / "chosen"
    chosen.write_text("")
    while not chosen.read_text():
        runs = batch(rig, program, ([""] * 19 + [IN_HANDOUT.format(code)]) * 20 + [""] * 20, **fields)
        rig.until(lambda last=runs[-1]: chosen.read_text() or isinstance(rig.so_far(last).last, Ended | Returned))
    meanwhile(run := int(chosen.read_text()))
    assert assert_true_account(rig, runs)[-1].run == run or not is_last
    return rig.wait(run)


def test_each_run_has_its_own_variables(rig, program):
    names = "ITERATIONS", "ATTEMPT", "LAST_EXECUTION_TIME", "LAST_EXECUTION_DATE", "REPORT"
    code = f"print(*[os.environ.get('TASK_' + name) for name in {names}], context.attempt, context.payload is None)"
    attempts = {n: {"TASK_ATTEMPT": str(n)} for n in range(10, 1500, 10)}
    results = repeat_until_handed_out(lambda: assert_true_account(rig, batch(rig, program, [code] * 1500, attempts)))
    for n, (before, result) in enumerate(zip(results, results[1:], strict=False), 1):
        iterations, attempt, took, date, report, in_context, _ = result.out.split()[2:]
        assert (int(iterations), int(attempt), in_context) == (n, n // 10 * 10 or 1, attempt)
        assert int(took) == before.ended_at - before.started_at
        assert round(datetime.fromisoformat(date).timestamp() * 1000) == before.started_at
        assert report.endswith(f"/{result.run}.report")
    assert not list(Path(rig.folder).glob("*/*.handout"))


KINDS = {  # What a run does, and what it then adds to stdout and stderr.
    None: ("", ""),
    "print('e', file=sys.stderr)": ("", "e\n"),
    "os.write(1, b'no newline'); os.write(2, b'e')": ("no newline", "e"),
    "print(os.environ['API_TOKEN'])": ("***\n", ""),
    "print('password=hunter2hunter2 a://b:c@d', end=''); os.write(2, b'e')": ("password=*** a://b:***@d", "e"),
    "print('x' * 20_000)": ("x" * 20_000 + "\n", ""),
    "print('x' * 200_000)": ("x" * 200_000 + "\n", ""),
    "context.progress(5)": ("", ""),
    "os.system('cat $TASK_PAYLOAD_FILE >&2')": ("", "\"os.system('cat $TASK_PAYLOAD_FILE >&2')\""),
    "time.sleep(0.03); print('late')": ("late\n", ""),
    "sys.exit(0)": ("", ""),
}


@pytest.mark.parametrize("seed", range(3))
def test_each_run_has_its_own_output_and_report(rig, program, seed):
    codes = random.Random(seed).choices(list(KINDS), [300, 30, 30, 1, 30, 3, 0.1, 1, 1, 1, 30], k=4000)
    results = repeat_until_handed_out(lambda: assert_true_account(rig, batch(rig, program, [*codes, *KINDS])))
    for code, result in zip([*codes, *KINDS], results, strict=True):
        assert (result.status, result.out, result.err) == (
            "succeeded",
            f"out {result.run}\n{KINDS[code][0]}",
            KINDS[code][1],
        )
        assert any(isinstance(event, Reported) for event in result.events) == (code == "context.progress(5)")
        offset = 0
        for event in (event for event in result.events if isinstance(event, Output)):
            assert event.offset == offset
            offset += len(event.data)


def test_a_workers_first_handout_does_not_make_the_launcher_pause_them(tmp_path, monkeypatch):
    """Opening its log is no write to a file that the class depends on, whose report would close the handout."""
    patch_launchers(monkeypatch, "process.registry", _HANDOUT_PAUSE_S=3600)
    has_log = "any(name.endswith('.handout') for name in os.listdir(os.path.dirname(context.report)))"
    code = f"if not os.fstat(self.chosen).st_size and {has_log}: os.write(self.chosen, b'.'); time.sleep(0.005)"
    with closing(Rig(tmp_path)) as rig:
        program = rig.program("a.py", TASK, persistent=True)
        assert repeat_until_handed_out(lambda: assert_true_account(rig, batch(rig, program, [code] * 100)))


def test_a_known_secret_is_never_written_to_the_log(rig, program):
    codes = ([""] * 50 + ["print(os.environ['API_TOKEN'])", "print(b'sesame' in self.log(context))"]) * 20
    assert not any("True" in result.out for result in assert_true_account(rig, batch(rig, program, codes)))


def test_runs_with_secrets_of_their_own_are_handed_out_and_masked(rig, program):
    secrets = {n: (f"sesame-{n:04}",) for n in range(400)}
    inputs = {n: {"TASK_INPUTS": "pin", "INPUT_PIN_TOKEN": f"sesame+{n:04}"} for n in range(5, 400, 10)}
    codes = [""] * 400
    for n in range(30, 400, 40):
        codes[n] = f"print('{secrets[n][0]}')"
        codes[n + 8] = "print(os.environ['INPUT_PIN_TOKEN'])"
    results = repeat_until_handed_out(lambda: assert_true_account(rig, batch(rig, program, codes, inputs, secrets)))
    assert [result.out.splitlines()[1:] for result in results] == [["***"] if code else [] for code in codes]


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("os._exit(3)", "exit code 3"),
        ("open(context.report, 'w').write('cursor=' + chr(0))", "the cursor in TASK_REPORT has a NUL"),
    ],
)
def test_a_failure_stops_the_batch(rig, program, code, message):
    result = interrupt_a_handout(rig, program, code)
    assert (result.status, result.out, result.message[: len(message)]) == ("failed", f"out {result.run}\n", message)


def test_a_skipped_run_stops_the_batch(rig):
    rig.write("_bootstrap.py", "import os\ndef active(): return os.environ['TASK_RUN_ID'] != '300'")
    results = [rig.wait(run).last for run in batch(rig, rig.program("a.py", TASK, persistent=True), [""] * 400)]
    assert [getattr(last, "status", None) for last in results] == ["succeeded"] * 299 + ["skipped"] + [None] * 100


def test_a_timeout_a_stop_and_a_deadline_end_the_right_run(rig, program):
    for status, limited, meanwhile in [
        ("timed_out", program._replace(timeout=1000), lambda run: None),
        ("stopped", program, lambda run: rig.link.stop(run, "asked")),
        ("lost", program, lambda run: rig.link.set_deadlines({run: time.monotonic()})),
    ]:
        assert interrupt_a_handout(rig, limited, "time.sleep(99)", meanwhile).status == status


def test_a_slow_run_has_the_rest_returned(rig, program):
    def meanwhile(run):
        assert rig.wait(run + 1).events == [Returned(run + 1)]
        (rig.root / "go").touch()

    code = "while not os.path.exists('go'): time.sleep(0.005)"
    assert interrupt_a_handout(rig, program, code, meanwhile, max_wait_ms=200).status == "succeeded"


def test_a_run_that_kills_the_launcher_leaves_the_records_of_those_before_it(rig, program):
    result = interrupt_a_handout(rig, program, f"os.kill({rig.launcher.pid}, 9); time.sleep(99)")
    assert (result.status, type(result.events[-2])) == ("lost", Started)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_ROUNDS", 14))))
def test_whatever_cuts_a_batch_short_the_account_is_true(rig, program, seed):
    worker = int(rig.run(program, payload='"print(os.getpid())"').out.split()[2])
    launcher = rig.launcher
    runs = batch(rig, program, [""] * 5000)
    rig.wait(runs[50])
    time.sleep(random.Random(seed).uniform(0, 0.01))
    later = ran(rig)[-1] + 100
    [
        launcher.kill,
        lambda: os.kill(worker, 9),
        lambda: (launcher.kill(), os.kill(worker, 9)),
        lambda: rig.link.recall(program.task),
        lambda: rig.link.stop(later, "asked"),
        lambda: rig.link.set_deadlines(dict.fromkeys(runs, time.monotonic())),
        lambda: (rig.link.close(), rig.adopt([run for run in runs if not isinstance(rig.so_far(run).last, Ended)])),
    ][seed % 7]()
    assert_true_account(rig, runs)


def test_a_worker_takes_no_more_runs_once_its_launcher_is_frozen(rig, program):
    launcher = rig.launcher

    def meanwhile(run):
        wait_for((rig.root / "slept").exists)
        time.sleep(0.05)
        began = ran(rig)[-1]
        launcher.resume()
        assert began == run

    code = f"os.kill({launcher.pid}, signal.SIGSTOP); time.sleep(0.05); open('slept', 'w')"
    assert interrupt_a_handout(rig, program, code, meanwhile, is_last=False).status == "succeeded"
