import os
import shutil
import subprocess
import time

import pytest

from tests.launcher.rig import ENV, is_running, until

BASH = """#!/bin/bash
f() { echo "${BASH_SOURCE[*]} ${FUNCNAME[*]} $LINENO"; no-such-command; caller 0; }
echo "$0 ${BASH_SOURCE[0]} $# $1 $-"
(return 0 2>/dev/null) && echo sourced
f; . "$(dirname "${BASH_SOURCE[0]}")/lib.sh"; env | grep BASH
if then
"""
DASH = '#!/bin/sh\necho "$0 $# $1 $-"\nno-such-command\nexit 4\n'
WAIT = "echo begun\nuntil [ -e go ]; do sleep 0.01; done\n" + "# padding\n" * 3000 + "echo finished\n"
needs_dash = pytest.mark.skipif(not shutil.which("dash"), reason="needs dash")
hooks = pytest.mark.parametrize("hook", [None, "_bootstrap.py", "_bootstrap.sh"])


@hooks
@pytest.mark.parametrize(("shell", "text"), [("bash", BASH), pytest.param("dash", DASH, marks=needs_dash)])
def test_a_script_sees_what_it_would_under_cron(rig, shell, text, hook):
    if hook:
        rig.write(hook, "")
    rig.write("lib.sh", 'echo "${BASH_SOURCE[*]}"; [[ ${BASH_SOURCE[0]} != "$0" ]] || echo run')
    program = rig.program("it's a.sh", text, interpreter=(shell,), args=("x y",))
    plain = subprocess.run([shell, program.script, "x y"], env=ENV, capture_output=True, text=True)
    result = rig.run(program)
    assert (result.out, result.err, result.exit_code) == (plain.stdout, plain.stderr, plain.returncode)


def overwrite_while_running(rig, program):
    run = rig.start(program)
    rig.printed(run)
    rig.write("a.sh", "echo new\n")
    (rig.root / "go").touch()
    return rig.wait(run)


@hooks
@pytest.mark.parametrize("shell", [("/usr/bin/env", "bash"), pytest.param(("dash", "-e"), marks=needs_dash)])
def test_a_script_that_is_overwritten_finishes_its_original_text(rig, shell, hook):
    if hook:
        rig.write(hook, "")
    result = overwrite_while_running(rig, rig.program("a.sh", "#!/bin/sh\n" + WAIT, interpreter=shell))
    assert (result.status, result.out) == ("succeeded", "begun\nfinished\n")


def test_where_it_cannot_the_run_is_no_success(rig):
    program = rig.program("a.sh", "#!/bin/bash\n" + WAIT, interpreter=())
    os.chmod(program.script, 0o755)
    result = overwrite_while_running(rig, program)
    assert (result.status, result.exit_code) == ("failed", 0)
    assert "was overwritten while it ran" in result.message


def started_ahead(rig, shell, text):
    """Twenty programs whose shells are waiting."""
    for _ in range(20):  # On a loaded machine, their time may pass before they are started.
        programs = [rig.program(f"s{n}.sh", text, interpreter=shell, args=("x y",)) for n in range(20)]
        rig.link.prepare(programs, deadline := int(time.time() * 1000) + 500)
        while time.time() * 1000 < deadline + 100:
            rig.pump()
            if len(waiting := [p for p in rig.launcher.children() if "x y" in p.cmdline()]) == 20:
                return programs, waiting
    raise AssertionError("no shells were started ahead")


@pytest.mark.parametrize(("shell", "text"), [(("bash",), BASH), pytest.param(("dash", "-eu"), DASH, marks=needs_dash)])
def test_a_shell_that_was_started_ahead_sees_the_same(rig, shell, text):
    rig.write("lib.sh", "")
    shebang, _, body = text.partition("\n")
    probe = 'echo $$; env | grep -v ^TASK_R | sort; echo "$? ${TASK_REPORT:+report}"; ls /proc/self/fd'
    (program, *_), waiting = started_ahead(rig, shell, f"{shebang}\n{probe}\n{body}")
    variables = {"TASK_LAST_ERROR": "it's $(not) `run`\n\\ é"}
    ahead, usual = (rig.run(program, variables=variables) for _ in range(2))
    (pid, rest), (_, usual_rest) = ahead.out.split("\n", 1), usual.out.split("\n", 1)
    assert int(pid) in [process.pid for process in waiting]
    assert (rest, ahead.err, ahead.exit_code) == (usual_rest, usual.err, usual.exit_code)


def test_a_shell_that_was_started_ahead_runs_nothing_unless_it_is_given_its_run(rig):
    _, waiting = started_ahead(rig, ("bash",), "#!/bin/bash\ntouch ran\n")
    edited = rig.program("s0.sh", "#!/bin/bash\necho edited\n")
    assert rig.run(edited).out == "edited\n"
    rig.launcher.kill()
    until(lambda: not any(is_running(process.pid) for process in waiting))
    assert not (rig.root / "ran").exists()
