"""A run: what it is given, and how its end is told."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from runner.catalog.environment.accounts import account_for
from runner.launcher.process.files import PACKAGE
from runner.launcher.protocol import Ended, Output, Reported, Returned, Started
from runner.model.errors import UserError
from tests.harness import is_alive, wait_for
from tests.launcher.rig import ENV, NOBODY

both_ways = pytest.mark.parametrize("warm", [True, False], ids=["warm", "cold"])


def test_a_run_starts_prints_and_ends_in_that_order(rig):
    result = rig.run(rig.command("echo out; echo err >&2"))
    assert [type(event) for event in result.events] == [Started, Output, Output, Ended]
    assert (result.status, result.exit_code, result.message, result.stderr_tail) == ("succeeded", 0, "", "")
    assert (result.out, result.err) == ("out\n", "err\n")


def test_a_failure_is_told_by_its_last_line_and_code(rig):
    result = rig.run(rig.command("echo first >&2; echo no space >&2; exit 3"))
    assert (result.status, result.exit_code, result.message) == ("failed", 3, "no space (exit code 3)")
    assert result.stderr_tail == "first\nno space\n"
    killed = rig.run(rig.command("kill -9 $$"))
    assert (killed.status, killed.exit_code, killed.signal) == ("failed", None, 9)


@both_ways
def test_an_exception_is_told_in_one_short_line(rig, warm):
    text = (
        "import atexit, sys\natexit.register(print, 'bye', file=sys.stderr)\nraise ValueError('a\\nb\\0' + 'c' * 10**6)"
    )
    result = rig.run(rig.program("a.py", text, warm=warm))
    assert result.message == "ValueError: a b " + "c" * 984
    assert len(result.stderr_tail) == 4000


@pytest.mark.parametrize("fields", [{}, {"nice": 1}], ids=["spawned", "forked"])
def test_what_cannot_start_fails_with_the_cause(rig, fields):
    program = rig.program("a.sh", "#!/no/such/shell\n", **fields)
    os.chmod(program.script, 0o755)
    for change, code, words in [
        ({"interpreter": ("no-such-shell",)}, 127, "no-such-shell is not on the run's PATH"),
        ({"interpreter": ()}, 127, "the interpreter that it names does not exist"),
        ({"cwd": "/no/such/folder"}, 126, "cannot enter the working folder /no/such/folder"),
        ({"env": {**ENV, "A": "\0"}}, 126, "null byte"),
        ({"env": {**ENV, "A": "a" * 3_000_000}}, 126, "shorten"),
    ]:
        result = rig.run(program._replace(**change))
        assert (result.status, result.exit_code) == ("failed", code)
        assert words in result.message


@both_ways
def test_a_run_gets_its_setting_and_nothing_else(rig, warm):
    text = """
        import json, os, sys
        fds = [fd for fd in range(300) if os.path.lexists(f"/dev/fd/{fd}")]
        payload = open(os.environ["TASK_PAYLOAD_FILE"]).read()
        print(json.dumps([fds, os.getpid() == os.getpgid(0), os.getcwd(), sys.argv[1:], sys.stdin.read(), payload,
                          os.nice(0), sorted(os.environ), os.environ["TASK_PAYLOAD_FILE"]]))
    """
    program = rig.program("a.py", text, warm=warm, args=("a b", ""), stdin="é\n" * 50_000, nice=19)
    _, second = (rig.run(program, payload='{"é": 1}') for _ in range(2))
    *seen, names, path = json.loads(second.out)
    assert seen == [[0, 1, 2], True, str(rig.root), ["a b", ""], "é\n" * 50_000, '{"é": 1}', 19]
    assert names == sorted([*ENV, "TASK_NAME", "TASK_PAYLOAD_FILE", "TASK_REPORT", "TASK_RUN_ID"])
    assert not os.path.exists(path)


@pytest.mark.parametrize("hook", [None, "_bootstrap.py", "_bootstrap.sh"])
def test_a_shell_script_inherits_no_descriptor_signal_or_variable_of_ours(rig, hook):
    if hook:
        rig.write(hook, "")
    text = "#!/bin/bash\ncat; grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd; env | cut -d= -f1 | sort"
    program = rig.program("a.sh", text)._replace(env={"PATH": ENV["PATH"]})
    _, blocked, _, ignored, *rest = rig.run(program).out.split()
    assert int(blocked, 16) == int(ignored, 16) & 0x7FFFFFFF == 0
    assert [word for word in rest if "TASK_" not in word] == ["0", "1", "2", "3", "PATH", "PWD", "SHLVL", "_"]


@both_ways
def test_python_output_arrives_while_the_run_goes_on(rig, warm):
    run = rig.start(rig.program("a.py", "import time\nprint('soon')\ntime.sleep(99)", warm=warm))
    assert rig.printed(run) == "soon\n"


def test_reports_arrive_during_the_run_and_before_its_end(rig):
    text = """echo progress=40 >>$TASK_REPORT; until [ -e go ]; do sleep 0.01; done
        printf 'junk\\nprogress=nan\\ncursor=a=b\\r\\ncontinue=true' >>$TASK_REPORT"""
    run = rig.start(rig.command(text))
    rig.until(lambda: Reported(run, 40, None) in rig.so_far(run).events)
    (rig.root / "go").touch()
    result = rig.wait(run)
    assert result.events[-2] == Reported(run, 40, "a=b")
    assert result.continues


def test_a_cursor_that_no_environment_could_hold_fails_the_run(rig):
    result = rig.run(rig.command("printf 'cursor=%0200000d\\ncontinue=true\\n' 1 >>$TASK_REPORT"))
    assert (result.status, result.continues) == ("failed", False)
    assert "cursor" in result.message


def test_a_run_waits_for_its_time_and_is_returned_if_stopped_first(rig):
    at = int(time.time() * 1000) + 150
    assert rig.run(rig.command("true"), not_before=at).started_at >= at
    run = rig.start(rig.command("touch ran"), not_before=at + 60_000, flush=False)
    rig.link.stop(run, "no")
    assert rig.wait(run).events == [Returned(run)]


def test_a_script_that_changed_since_it_was_read_is_returned(rig):
    program = rig.program("a.py", "print(1)")
    rig.link.prepare([program], int(time.time() * 1000))
    assert rig.run(program).out == "1\n"
    rig.write("a.py", "print(22)")
    assert isinstance(rig.run(program).last, Returned)
    assert rig.run(rig.program("a.py")).out == "22\n"


HOSTILE = """
    import os, signal, subprocess, sys, time

    def daemon(keep_pipes):
        if os.fork() == 0:
            os.setsid()
            if os.fork() == 0:
                os.write(1, b"%d\\n" % os.getpid())
                if keep_pipes:
                    os.execve("/bin/sleep", ["sleep", "99"], {})
                os.closerange(0, 3)
                time.sleep(99)
            os._exit(0)
        os.wait()

    daemon(True)
    daemon(False)
    quiet = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env={})
    os.write(1, b"%d\\n" % subprocess.Popen(["/bin/sleep", "99"], start_new_session=True, **quiet).pid)
    time.sleep(99)
"""


@both_ways
def test_stop_ends_every_process_of_its_run_and_of_no_other(rig, warm):
    runs = [rig.start(rig.program("a.py", HOSTILE, warm=warm))]
    runs.append(rig.start(rig.program("a.py", warm=warm)))
    rig.until(lambda: all(len(rig.so_far(run).out.split()) == 3 for run in runs))
    first, second = ([int(pid) for pid in rig.so_far(run).out.split()] for run in runs)
    rig.link.stop(runs[0], "asked")
    result = rig.wait(runs[0])
    assert (result.status, result.message, result.signal) == ("stopped", "asked", signal.SIGTERM)
    assert [is_alive(pid) for pid in first + second] == [False] * 3 + [True] * 3


def test_a_stranger_that_carries_a_runs_variables_is_ended_without_its_session(rig):
    run = rig.start(rig.command("echo $TASK_REPORT; sleep 99"))
    text = f"TASK_REPORT={rig.printed(run).strip()} sh -c 'echo $$; exec sleep 99' & read line"
    with subprocess.Popen(["sh", "-c", text], stdin=-1, stdout=-1, start_new_session=True) as daemon:
        job = int(daemon.stdout.readline())
        rig.link.stop(run, "asked")
        rig.wait(run)
        assert (is_alive(job), daemon.poll()) == (False, None)


def test_a_timeout_kills_what_ignores_term(rig):
    stubborn = rig.start(rig.command("trap '' TERM; sleep 99 & echo $!; wait", timeout=3000))
    parent_of_one = rig.start(rig.command("(trap '' TERM; exec setsid sleep 99) & echo $!; wait", timeout=3000))
    tidy = rig.run(rig.command("trap 'sleep 0.2 && echo tidied; exit 0' TERM; sleep 99 & wait", timeout=3000))
    assert (tidy.status, tidy.out, tidy.message) == ("timed_out", "tidied\n", "timed out after 3s")
    assert rig.wait(stubborn).signal == signal.SIGKILL
    for run in (stubborn, parent_of_one):
        assert rig.wait(run).status == "timed_out"
        assert not is_alive(int(rig.wait(run).out))


def test_a_daemon_does_not_hold_its_run_open_and_its_output_is_kept_without_an_engine(rig):
    daemon = "until [ -e go ]; do sleep 0.01; done; echo chatter; head -c 200000 /dev/zero && touch lived"
    run = rig.start(rig.command(f"({daemon}) &"))
    assert rig.wait(run).status == "succeeded"
    launcher = rig.launcher.pid
    rig.link.close()
    (rig.root / "go").touch()
    wait_for((rig.root / "lived").exists)
    wait_for(lambda: not is_alive(launcher))
    rig.adopt()
    rig.until(lambda: rig.so_far(run).out == "chatter\n" + "\0" * 200_000)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.skipif(not os.path.exists("/usr/bin/python3"), reason="needs a Python that any user can run")
@both_ways
def test_a_run_as_another_user_has_only_its_rights_and_owns_its_files(rig, warm, public_folder):
    rig.tasks = public_folder
    text = """
        import os, runner
        print(os.getresuid(), os.getresgid(), os.getgroups(), open(os.environ["TASK_PAYLOAD_FILE"]).read())
        print("cursor=7", file=open(os.environ["TASK_REPORT"], "a"))
        print(runner.Task.__name__, os.path.dirname(os.environ["TASK_REPORT"]), file=open("/dev/stderr", "w"))
    """
    program = rig.program("a.py", text, warm=warm, account=NOBODY, cwd="/", interpreter=("/usr/bin/python3",))
    result = rig.run(program, payload="[1]")
    assert result.out == f"{(65534,) * 3} {(65534,) * 3} [65534] [1]\n"
    assert result.events[-2].cursor == "7"
    name, folder = result.err.split()
    assert name == "Task"
    assert "Permission denied" in rig.run(program._replace(cwd=rig.folder)).message
    rig.write("jobs.py", "import __main__\ndef job(): print(__main__.__file__)")
    call = program._replace(script=f"{PACKAGE}/sdk/call.py", signature=(), args=("jobs:job", "{}", str(rig.tasks)))
    assert rig.run(call).out == f"{folder}/lib/runner/sdk/call.py\n"
    rig.link.close()
    wait_for(lambda: not os.path.exists(folder))


def test_without_root_another_user_is_refused(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 12345)
    with pytest.raises(UserError, match="only root can run it as root"):
        account_for("root")


def test_a_wrapper_named_python_is_called_for_each_run_with_the_script(rig):
    wrapper = rig.write("bin/python3", '#!/bin/sh\necho "$@"')
    wrapper.chmod(0o755)
    program = rig.program("a.py", "", interpreter=(str(wrapper),))
    assert rig.run(program).out == rig.run(program).out == f"{program.script}\n"


@both_ways
def test_nothing_is_imported_from_the_working_folder(rig, warm):
    for name in ("fcntl", "select", "__future__", "child"):
        (rig.root / f"{name}.py").write_text("print('imported')")
    assert rig.run(rig.program("a.py", "print('ran')", warm=warm)).out == "ran\n"


def test_python_behind_a_wrapper_can_import_runner(rig):
    program = rig.program("a.py", "import runner\nprint(runner.Task)", interpreter=("nice", sys._base_executable))
    assert "Task" in rig.run(program).out


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the coarse clock")
def test_no_clock_that_a_run_can_read_is_before_its_time(rig):
    program = rig.program("a.py", "import time\nprint(time.clock_gettime_ns(5) // 1_000_000)")
    rig.run(program)
    for _ in range(12):
        due = time.time_ns() // 1_000_000 + 41
        assert int(rig.run(program, not_before=due).out) >= due
