"""Nothing that a run's start waits for can hold up the launcher."""

from runner.launcher import client
from tests.launcher.rig import Rig

# As on a hung mount, these calls block for a folder named `hung`, until a file named `go` appears beside it.
HANG = """
import os, time
def hanging(call):
    def wait(path, *args, **options):
        while str(path).endswith("/hung") and not os.path.exists(path[:-4] + "go"):
            time.sleep(0.01)
        return call(path, *args, **options)
    return wait
for name in {names}:
    setattr(os, name, hanging(getattr(os, name)))
"""


def rig_that_hangs(tmp_path, monkeypatch, *names):
    monkeypatch.setattr(client, "_MAIN", HANG.format(names=names) + client._MAIN)
    (tmp_path / "hung").mkdir()
    return Rig(tmp_path)


def test_a_hung_working_folder_holds_up_only_its_own_runs(tmp_path, monkeypatch):
    rig = rig_that_hangs(tmp_path, monkeypatch, "statvfs", "stat", "chdir")
    hung = str(tmp_path / "hung")
    waiting = [rig.start(rig.command("pwd", cwd=hung)), rig.start(rig.program("a.py", "print(1)", cwd=hung))]
    limited = rig.run(rig.command("true", cwd=hung, timeout=200))
    assert limited.message == f"timed out after 0.2s, while {hung} did not respond; check its mount"
    assert rig.run(rig.command("echo other")).out == "other\n"
    (tmp_path / "go").touch()
    assert [rig.wait(run).out for run in waiting] == [f"{hung}\n", "1\n"]
    rig.close()


def test_a_child_that_is_slow_to_reach_exec_is_not_waited_for_and_still_says_why_it_failed(tmp_path, monkeypatch):
    rig = rig_that_hangs(tmp_path, monkeypatch, "chdir")
    run = rig.start(rig.command("true", cwd=str(tmp_path / "hung"), nice=1))
    assert rig.run(rig.command("echo other")).out == "other\n"
    (tmp_path / "hung").rmdir()
    (tmp_path / "go").touch()
    assert rig.wait(run).exit_code == 126
    assert "cannot enter the working folder" in rig.wait(run).message
    rig.close()
