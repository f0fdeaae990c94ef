"""A runner loads some modules only when it needs them, as to record a run or to take over from a dead launcher."""

import shutil
from pathlib import Path

import pytest

import runner


class Installation:
    def __init__(self, project):
        self.package = project.root / "site/runner"
        shutil.copytree(Path(runner.__path__[0]), self.package)
        self.env = project.env | {"PYTHONPATH": str(self.package.parent)}

    def upgrade(self):
        for module in self.package.rglob("*.py"):
            module.write_text("raise ImportError('the new version')")


def test_watch_keeps_its_code_through_an_upgrade(project):
    installation = Installation(project)
    watch = project.watch(env=installation.env)
    installation.upgrade()

    project.shell("a.sh", "@schedule manual", "true")
    watch.logged("added a.sh")
    (first,) = watch.launchers()
    first.kill()
    project.until(lambda: set(watch.launchers()) - {first})
    project.shell("a.sh", "@sleepAfter 1h", "true")

    project.await_runs("a.sh", "succeeded")
    assert "@sleepAfter" in project.cli("audit").stdout
    watch.stop()


@pytest.mark.parametrize("command", ["tick", "run a.sh"])
def test_a_command_records_its_run_after_an_upgrade(project, command):
    installation = Installation(project)
    project.shell("a.sh", "", 'touch "$OUT/began"; until [ -e "$OUT/upgraded" ]; do sleep 0.02; done')
    process = project.start(*command.split(), env=installation.env)
    project.until((project.out / "began").exists)
    installation.upgrade()
    (project.out / "upgraded").touch()

    assert process.wait() == 0, process.log
    assert [run["status"] for run in project.runs("a.sh")] == ["succeeded"]
