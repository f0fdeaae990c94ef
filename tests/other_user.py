"""Runs the product as `nobody`, who may be unable to reach this checkout or its Python."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import runner
from tests.harness import Project

AS_NOBODY = {"user": "nobody", "group": 65534, "extra_groups": []}
_MAIN = "import sys; sys.path[:0] = {paths!r}; from runner.cli import main; main()"


def _works_for_nobody(*command):
    try:
        return subprocess.run(command, capture_output=True, cwd="/", **AS_NOBODY).returncode == 0
    except OSError:
        return False


class SharedProject(Project):
    """`command` and `python_for_all` work for every user. `nobody` has a home of its own."""

    def __init__(self, root):
        super().__init__(root)
        self.root.chmod(0o755)
        self.out.chmod(0o777)
        self.other_home = self.root / "other"
        self.other_home.mkdir()
        shutil.chown(self.other_home, "nobody")
        shutil.copytree(Path(runner.__file__).parent, self.root / "lib/runner")
        paths = [str(self.root / "lib"), sysconfig.get_path("purelib")]
        self.command = self.root / "scriptrunner"
        for self.python_for_all in (sys.executable, "/usr/bin/python3"):
            self.command.write_text(f"#!{self.python_for_all}\n{_MAIN.format(paths=paths)}\n")
            self.command.chmod(0o755)
            if _works_for_nobody(self.command, "next", "hourly"):
                return
        pytest.skip("no Python here can run scriptrunner as another user")

    def as_nobody(self, **env):
        """Options for `cli`, `start` and `watch`."""
        return {"executable": self.command, "env": self.env | {"HOME": str(self.other_home)} | env, **AS_NOBODY}


@contextmanager
def shared_project():
    if os.geteuid() != 0 or sys.platform != "linux":
        pytest.skip("it needs root on Linux")
    with tempfile.TemporaryDirectory() as root, SharedProject(root) as project:
        yield project
