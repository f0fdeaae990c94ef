import fcntl
from contextlib import closing

import pytest

from tests.harness import wait_for
from tests.launcher.rig import Rig, patch_launchers

# It holds a lock, which each child inherits, and gives up by itself in case the test fails.
REFORKING = """
import fcntl, os, signal, sys, time
lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX)
if os.fork():
    time.sleep(99)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print("forking")
if "quiet" in sys.argv[1]:
    os.close(1), os.close(2)
end = time.monotonic() + 60
while time.monotonic() < end:
    if "setsid" in sys.argv[1]:
        os.setsid()
    if "setpgid" in sys.argv[1]:
        os.setpgid(0, 0)
    time.sleep(0.0005)
    if os.fork():
        os._exit(0)
"""


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """In the usual 5 seconds from TERM to KILL, these scripts would take much of the machine's CPU and pids."""
    patch_launchers(monkeypatch, "process.kill_tree", TERM_GRACE_S=0.5)
    with closing(Rig(tmp_path)) as made:
        yield made


def is_unlocked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_a_child_that_ignores_term_and_keeps_forking_is_ended(rig):
    ways = ["plain", "setpgid", "setsid", "setsid-quiet"]
    runs = [rig.start(rig.program(f"{way}.py", REFORKING, args=(way,), warm=False)) for way in ways]
    for run in runs:
        rig.printed(run)
    for run in runs:
        rig.link.stop(run, "enough")
    assert [rig.wait(run).status for run in runs] == ["stopped"] * len(ways)
    wait_for(lambda: all(is_unlocked(rig.root / way) for way in ways), timeout=20)
