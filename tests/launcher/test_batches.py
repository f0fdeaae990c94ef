"""Runs that follow one another, and the deadlines that keep a run from outlasting its claim."""

import json
import os
import time

import pytest

from runner.launcher import codec
from runner.launcher.protocol import Returned, Start
from tests.harness import is_alive, wait_for

BODY = "exec(json.load(open(os.environ['TASK_PAYLOAD_FILE'])))"
SCRIPT = f"import json, os, time\n{BODY}"
CLASS = f"import json, os, time, runner\nclass A(runner.Task):\n  def invoke(self, context):\n    {BODY}"
NOTE = "open('ran', 'a').write(os.environ['TASK_RUN_ID'] + ' ')"
WAIT = "print('waiting')\nwhile not os.path.exists('go'): time.sleep(0.005)"


@pytest.fixture(params=["class", "script"])
def program(rig, request):
    return rig.program("a.py", CLASS if request.param == "class" else SCRIPT, persistent=request.param == "class")


def batch(rig, program, *codes, follows=0, variables=None, **fields):
    runs, none = [follows], {}
    for index, code in enumerate(codes):
        run = next(rig.ids)
        own = (variables or {}).get(index, none if runs[-1] else {"TASK_RUN_ID": str(run)})
        rig.link.launch([Start(run, program, 0, own, json.dumps(code), follows=runs[-1], **fields)])
        runs.append(run)
    return runs[1:]


def ran(rig):
    return [int(run) for run in (rig.root / "ran").read_text().split()] if (rig.root / "ran").exists() else []


def test_a_run_inherits_the_variables_of_the_one_ahead(rig, program):
    show = "print(json.dumps(dict(os.environ)))"
    first = {"TASK_RUN_ID": "1", "TASK_ITERATIONS": "7", "TASK_CONSECUTIVE_ERRORS": "3", "TASK_ATTEMPT": "1"}
    runs = batch(rig, program, *[show] * 5, variables={0: first, 2: {"TASK_ATTEMPT": "2"}, 4: {"TASK_ATTEMPT": "1"}})
    rig.wait(runs[-1])
    runs += batch(rig, program, show, show, follows=runs[-1])
    results = [rig.wait(run) for run in runs]
    seen = [json.loads(result.out) for result in results]
    assert [int(env["TASK_RUN_ID"]) for env in seen] == runs
    assert [int(env["TASK_ITERATIONS"]) for env in seen] == list(range(7, 14))
    assert "".join(env["TASK_CONSECUTIVE_ERRORS"] for env in seen) == "3000000"
    assert "".join(env["TASK_ATTEMPT"] for env in seen) == "1122111"
    assert len({env["TASK_REPORT"] for env in seen}) == 7
    durations = [str(result.ended_at - result.started_at) for result in results]
    assert [env["TASK_LAST_EXECUTION_TIME"] for env in seen[1:]] == durations[:-1]


def test_a_run_waits_behind_another_for_as_long_as_it_is_allowed(rig, program):
    runs = batch(rig, program, "time.sleep(0.2)", NOTE, max_wait_ms=60_000)
    assert rig.wait(runs[1]).status == "succeeded"
    slow, *rest = batch(rig, program, WAIT, NOTE, NOTE, max_wait_ms=100)
    assert all(rig.wait(run).events == [Returned(run)] for run in rest)
    (rig.root / "go").touch()
    assert rig.wait(slow).status == "succeeded"
    assert ran(rig) == [runs[1]]


def test_a_recall_returns_the_waiting_runs_of_one_task(rig, program):
    *_, first, second, third = batch(rig, program, "", "", WAIT, NOTE, NOTE)
    *_, other = batch(rig, program._replace(task="other"), WAIT, NOTE)
    rig.printed(first)
    rig.link.recall(program.task)
    assert all(rig.wait(run).events == [Returned(run)] for run in (second, third))
    (rig.root / "go").touch()
    assert rig.wait(first).status == rig.wait(other).status == "succeeded"
    assert ran(rig) == [other]


@pytest.mark.parametrize("is_patient", [False])
def test_a_batch_is_returned_when_the_engine_has_gone_silent(rig, program):
    first, *rest = batch(rig, program, "time.sleep(2.1); print(flush=True); " + NOTE, NOTE, NOTE)
    rig.link.flush()
    wait_for(lambda: ran(rig))
    rig.acknowledging = False
    assert all(rig.wait(run).events == [Returned(run)] for run in rest)
    assert rig.wait(first).status == "succeeded"


def test_a_run_does_not_start_after_its_deadline(rig, program):
    (late,) = batch(rig, program, NOTE, deadline=time.monotonic())
    assert rig.wait(late).events == [Returned(late)]
    *_, first, second = batch(rig, program, "", "", WAIT, NOTE)
    rig.printed(first)
    rig.link.set_deadlines({second: time.monotonic(), 999: 1.0})
    rig.run(rig.command("touch go"))
    assert rig.wait(second).events == [Returned(second)]
    assert rig.wait(first).status == "succeeded"
    assert not ran(rig)


@pytest.mark.parametrize("engine", ["attached", "gone", "frozen"])
def test_a_run_is_ended_at_its_deadline(rig, program, engine):
    noise = "while not os.path.exists('go'): time.sleep(0.005)\nprint('x' * 3_000_000)"
    code = f"os.system('setsid sleep 99 & echo $!')\n{noise}\ntime.sleep(99)"
    (run,) = batch(rig, program, code, deadline=time.monotonic() + 3600)
    child = int(rig.printed(run))
    rig.link.set_deadlines({run: time.monotonic() + 0.5})
    rig.link.flush()
    if engine == "gone":
        rig.link.close()
    (rig.root / "go").touch()
    if engine != "attached":
        wait_for(lambda: not is_alive(child))
    if engine == "gone":
        rig.adopt([run])
    result = rig.wait(run)
    assert (result.status, is_alive(child)) == ("lost", False)
    assert "could not renew its lease" in result.message


def test_a_run_with_a_deadline_does_not_outlive_its_launcher_even_with_no_engine(rig, program):
    daemon = int(rig.run(rig.command("setsid sleep 99 >/dev/null 2>&1 & echo $!")).out)
    (run,) = batch(rig, program, "print(os.getpid(), flush=True); time.sleep(99)", deadline=time.monotonic() + 3600)
    script = int(rig.printed(run))
    rig.launcher.kill()
    wait_for(lambda: not is_alive(script))
    assert is_alive(daemon), "that run had ended, and left it behind"
    os.kill(daemon, 9)
    assert rig.wait(run).status == "lost"


def test_a_deadline_can_be_lifted(rig, program):
    rig.run(rig.command("true"))  # So that the launcher's start does not use up the time.
    deadline = time.monotonic() + 2
    (run,) = batch(rig, program, f"while time.monotonic() < {deadline + 0.2}: time.sleep(0.01)", deadline=deadline)
    rig.link.set_deadlines({run: 0})
    assert rig.wait(run).status == "succeeded"


def test_an_older_launcher_is_sent_no_request_that_it_does_not_know(rig, program):
    (run,) = batch(rig, program, WAIT)
    rig.printed(run)
    rig.link.close()
    about = os.path.join(rig.folder, rig.link.id, "about")
    with open(about, "r+") as file:
        file.truncate(len(file.read().removesuffix(f" {codec.REQUEST_KINDS}")))
    rig.adopt([run])
    rig.link.set_deadlines({run: 1.0})
    rig.link.stop(run, "asked")
    assert rig.wait(run).status == "stopped"
