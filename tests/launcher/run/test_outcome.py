from contextlib import closing

import pytest

from runner.launcher.protocol import Program
from runner.launcher.run.mask import Mask
from runner.launcher.run.outcome import Evidence, judge
from tests.launcher.rig import Rig, patch_launchers

PROGRAM = Program("a.sh", ("bash",), "/a.sh", (), "/", {}, "python3")


@pytest.mark.parametrize(
    ("seen", "status", "message"),
    [
        (Evidence(0, stderr=b"a warning\n"), "succeeded", ""),
        (Evidence(0, report_problem="bad cursor"), "failed", "bad cursor"),
        (Evidence(2), "failed", "exit code 2"),
        (Evidence(2, stderr=b"first\nbad hunter2\n"), "failed", "bad *** (exit code 2)"),
        (Evidence(1, error=b"KeyError:\n1", stderr=b"bye\n"), "failed", "KeyError: 1"),
        (Evidence(-9), "failed", "killed by signal 9: Killed"),
    ],
)
def test_an_outcome_follows_from_what_was_seen(seen, status, message):
    assert judge(PROGRAM, seen, Mask([b"hunter2"])) == (status, message)


def test_a_line_from_the_middle_of_a_slow_pipe_is_not_given_as_the_error(tmp_path, monkeypatch):
    patch_launchers(monkeypatch, "run.execution", _QUIET_AFTER_FAILURE_S=1.9)  # The writer may be held up by load.
    with closing(Rig(tmp_path)) as rig:
        run = rig.start(rig.command("(until [ -e go ]; do echo working; sleep 0.01; done; echo BOOM) >&2 & exit 1"))
        assert rig.wait(run).message == "exit code 1; its error output was still arriving, so see `scriptrunner logs`"
        (rig.root / "go").touch()
        rig.until(lambda: rig.so_far(run).err.endswith("BOOM\n"))


def test_a_daemon_that_writes_to_stdout_does_not_hide_the_error(rig):
    result = rig.run(rig.command("(until [ -e go ]; do echo up; sleep 0.01; done) & echo BOOM >&2; exit 1"))
    (rig.root / "go").touch()
    assert result.message == "BOOM (exit code 1)"
