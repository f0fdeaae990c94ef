import shutil
from pathlib import Path

import runner


def test_a_runner_that_is_up_keeps_its_code_through_an_upgrade(project):
    """It loads some modules only when it needs them: to record a run, to log an edit, to take over from a launcher."""
    package = project.root / "site/runner"
    shutil.copytree(Path(runner.__path__[0]), package)
    watch = project.watch(env=project.env | {"PYTHONPATH": str(package.parent)})
    for module in package.rglob("*.py"):
        module.write_text("raise ImportError('the new version')")

    project.shell("a.sh", "@schedule manual", "true")
    watch.logged("added a.sh")
    watch.launchers()[0].kill()
    project.shell("a.sh", "@sleepAfter 1h", "true")

    project.await_runs("a.sh", "succeeded")
    assert "@sleepAfter" in project.cli("audit").stdout
    watch.stop()
