"""Runs the product as `nobody`, who may be unable to reach this checkout or its Python."""

import atexit
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from functools import cache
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


@cache
def _installation_for_all():
    """A command and a Python that every user can run."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    folder.chmod(0o755)
    shutil.copytree(Path(runner.__file__).parent, folder / "lib/runner")
    paths = [str(folder / "lib"), sysconfig.get_path("purelib")]
    command = folder / "scriptrunner"
    for python in (sys.executable, "/usr/bin/python3"):
        command.write_text(f"#!{python}\n{_MAIN.format(paths=paths)}\n")
        command.chmod(0o755)
        if _works_for_nobody(command, "next", "hourly"):
            return command, python
    pytest.skip("no Python here can run scriptrunner as another user")


class SharedProject(Project):
    """`command` and `python_for_all` work for every user. `nobody` has a home of its own."""

    def __init__(self, root):
        super().__init__(root)
        self.root.chmod(0o755)
        self.out.chmod(0o777)
        self.other_home = self.root / "other"
        self.other_home.mkdir()
        shutil.chown(self.other_home, "nobody")
        self.command, self.python_for_all = _installation_for_all()

    def as_nobody(self, **env):
        """Options for `cli`, `start` and `watch`."""
        return {"executable": self.command, "env": self.env | {"HOME": str(self.other_home)} | env, **AS_NOBODY}


@contextmanager
def shared_project():
    if os.geteuid() != 0 or sys.platform != "linux":
        pytest.skip("it needs root on Linux")
    with tempfile.TemporaryDirectory() as root, SharedProject(root) as project:
        yield project
