import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.launcher.rig import ENV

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


def change_while_running(rig, program, change):
    run = rig.start(program)
    rig.printed(run)
    change(Path(program.script))
    (rig.root / "go").touch()
    return rig.wait(run)


@hooks
@pytest.mark.parametrize("shell", [(), ("/usr/bin/env", "bash"), pytest.param(("dash", "-e"), marks=needs_dash)])
def test_a_script_that_is_overwritten_is_no_success(rig, shell, hook):
    if hook:
        rig.write(hook, "")
    program = rig.program("a.sh", "#!/bin/bash\n" + WAIT, interpreter=shell)
    os.chmod(program.script, 0o755)
    result = change_while_running(rig, program, lambda path: path.write_text("echo new\n"))
    assert (result.status, result.exit_code) == ("failed", 0)
    assert "was overwritten while it ran" in result.message


def replace(path):
    path.with_name("new").write_text("echo new\n")
    path.with_name("new").replace(path)


def rewrite_alike(path):
    with path.open("r+b") as file:
        file.write(path.read_bytes())


@pytest.mark.parametrize("change", [Path.touch, Path.unlink, replace, rewrite_alike, lambda path: path.chmod(0o700)])
def test_only_changed_content_fails_a_run(rig, change):
    result = change_while_running(rig, rig.program("a.sh", "#!/bin/bash\n# ps\n" + WAIT), change)
    assert (result.status, result.out) == ("succeeded", "begun\nfinished\n")


GUARDS = ['pidof -o $$ -x "$0"', 'pgrep -x "${0##*/}" | grep -vx $$', 'pgrep -f "^/bin/(ba)?sh .*$0" | grep -vx $$']


@hooks
@pytest.mark.parametrize("shell", [("/bin/bash",), ("/bin/sh", "-e")])
@pytest.mark.parametrize("guard", GUARDS)
def test_a_scripts_own_guard_sees_our_run(rig, shell, guard, hook):
    if hook:
        rig.write(hook, "")
    # The output goes through a file, since a subshell of the script would look like another copy of it.
    first, _, rest = guard.partition(" | ")
    library = rig.write("lib.sh", f"{first} >others || true; if {rest or 'grep .'} <others; then exit 75; fi")
    name = f"g{os.urandom(4).hex()}.sh"
    program = rig.program(name, f"#!{' '.join(shell)}\n. {library}\n{WAIT}", interpreter=shell)
    os.chmod(program.script, 0o755)
    run = rig.start(program)
    assert rig.printed(run) == "begun\n"
    assert subprocess.run([program.script], cwd=rig.root, env=ENV, timeout=30).returncode == 75
    (rig.root / "go").touch()
    assert rig.wait(run).status == "succeeded"


SOURCED = {
    "condition.sh": "[ -f x ] && . x",
    "outer.sh": ". ./condition.sh",
    "false.sh": "false",
    "return.sh": "cd /missing || return 1",
    "function.sh": "f() { cd /missing || return 1; }",
    "syntax.sh": "if then",
}


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("[ -f x ] && . x", "succeeded"),
        ("set -euo pipefail; [ -f x ] && . x", "succeeded"),
        ("unalias x 2>/dev/null; command -v no-such && echo", "succeeded"),
        ("for f in a b; do [ -r $f ] && . $f; done", "succeeded"),
        ("if true; then grep -q a missing 2>/dev/null && echo; fi", "succeeded"),
        ("[ -f x ] || return", "succeeded"),
        (". ./condition.sh", "succeeded"),
        (". ./outer.sh", "succeeded"),
        ("f() { [ -f x ] && . x; }; f", "succeeded"),
        ("f() { . ./condition.sh; }; set -u; f a", "succeeded"),
        ("trap 'exit 1' ERR; f() { false; true; }; f", "succeeded"),
        (". ./false.sh", "failed"),
        (". ./return.sh", "failed"),
        (". ./syntax.sh", "failed"),
        (". ./condition.sh; false", "failed"),
        ("f() { false; }; f", "failed"),
        (". ./function.sh; f", "failed"),
        ("f() { [ -f x ] && . x; }; if f; then :; fi; false", "failed"),
        ("set -e; . ./condition.sh; true", "failed"),
        ("false", "failed"),
        (". ./missing", "failed"),
        ("cd /missing || return 1", "failed"),
        ("set -e; false; true", "failed"),
        ("if then", "failed"),
        ("[ -f x ] || exit 3", "failed"),
    ],
)
def test_a_bootstrap_may_end_in_a_false_condition(rig, ending, status):
    for name, text in SOURCED.items():
        (rig.root / name).write_text(text + "\n")
    rig.write("_bootstrap.sh", f"export V=set\n{ending}\n")
    result = rig.run(rig.program("a.sh", "echo $V"))
    assert (result.status, result.out) == (status, "set\n" * (status == "succeeded"))
