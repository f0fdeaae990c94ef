"""Launchers that another release started, or whose folder is damaged."""

import os
from pathlib import Path

import pytest

from runner.launcher.protocol import Started
from tests.harness import is_alive, wait_for

WAITING = "echo $$; until [ -e go ]; do sleep 0.01; done; exit 3"


def leave_running(rig, about):
    """Returns a run and its pid. Its launcher has no engine, and that text in its `about` file."""
    run = rig.start(rig.command(WAITING))
    pid = int(rig.printed(run))
    rig.link.close()
    path = Path(rig.folder, rig.link.id, "about")
    path.unlink()
    if about is not None:
        path.write_text(about)
    rig.events.clear()
    return run, pid


def assert_lost_and_removed(rig, run):
    assert (rig.wait(run).status, len(rig.wait(run).events)) == ("lost", 1)
    assert "protocol '99'" in rig.wait(run).message
    assert rig.link.done
    rig.link.close()
    assert os.listdir(rig.folder) == []


@pytest.mark.parametrize("about", ["99", "99 boot and more"])
def test_a_run_of_an_unknown_version_stays_open_until_its_launcher_exits(rig, about):
    run, pid = leave_running(rig, about)
    rig.adopt([run])
    assert not any(rig.pump() for _ in range(5))
    assert is_alive(pid)
    (rig.root / "go").touch()
    assert_lost_and_removed(rig, run)


def test_a_run_of_an_unknown_version_is_ended_if_its_launcher_was_killed(rig):
    run, pid = leave_running(rig, "99 boot")
    rig.launcher.kill()
    rig.adopt([run])
    assert_lost_and_removed(rig, run)
    assert not is_alive(pid)


def test_a_launcher_of_an_unknown_version_is_not_waited_for_once_it_has_no_process(rig):
    run = rig.run(rig.command("true")).run
    launcher = rig.launcher
    launcher.suspend()
    try:
        rig.link._wire.socket.close()
        os.close(rig.link._lock)
        Path(rig.folder, rig.link.id, "about").write_text("99 boot")
        rig.events.clear()
        rig.adopt([run])
        assert_lost_and_removed(rig, run)
    finally:
        launcher.kill()


@pytest.mark.parametrize("about", [None, "", "\0" * 40], ids=["missing", "empty", "zeros"])
def test_a_damaged_about_file_loses_no_outcome(rig, about):
    run, _ = leave_running(rig, about)
    launcher = rig.launcher.pid
    (rig.root / "go").touch()
    wait_for(lambda: not is_alive(launcher))
    rig.adopt([run])
    assert rig.wait(run).exit_code == 3


def test_a_run_that_kills_its_launcher_is_known_to_have_started(rig):
    run = rig.start(rig.command("kill -9 $PPID"))
    result = rig.wait(run)
    assert result.status == "lost"
    assert result.events[-2] == Started(run, result.started_at)
