"""The launcher never parses a script itself, so no script can stall or crash it."""

import os
import time

import pytest

from runner.launcher import client
from tests.launcher.rig import Rig

SHOW = "import json, os\nprint(b'json' in open(f'/proc/{os.getppid()}/cmdline', 'rb').read())"


def test_other_runs_go_on_while_a_scan_hangs(rig):
    os.mkfifo(rig.tasks / "endless.py")
    stuck = rig.start(rig.program("a.py", "import os\nimport endless"))
    other = rig.program("b.py", SHOW)
    assert rig.run(rig.command("echo on")).out == "on\n"
    assert rig.run(other).out == "True\n"
    assert "No module named 'endless'" in rig.wait(stuck).message


def test_runs_of_two_versions_of_a_program_do_not_undo_each_others_scan(rig):
    old = rig.program("a.py", SHOW)
    runs = [rig.start(program, flush=False) for program in (old, old._replace(args=("new",)))]
    assert [rig.wait(run).out for run in runs] == ["True\n"] * 2


@pytest.fixture
def crashing(tmp_path, monkeypatch):
    """Its parser dies on a file named crash.py."""
    patch = (
        "import os,runner.launcher.forkserver.preload_policy as p;parse=p._parse;"
        "p._parse=lambda path:os.kill(os.getpid(),9) if 'crash.py' in path else parse(path);from runner"
    )
    monkeypatch.setattr(client, "_MAIN", client._MAIN.replace("from runner", patch))
    rig = Rig(tmp_path)
    yield rig
    rig.close()


def test_a_crash_of_the_parser_costs_only_that_script_its_preloading(crashing):
    programs = [crashing.program(name, SHOW) for name in ("a.py", "crash.py", "z.py")]
    crashing.link.prepare(programs, int(time.time() * 1000))
    assert [crashing.run(program).out for program in programs] == ["True\n", "False\n", "True\n"]
