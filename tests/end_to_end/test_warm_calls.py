"""A `call` task's script is scriptrunner's own, and the runner has another copy of it than the commands."""


def test_a_called_functions_imports_are_made_ahead_and_shown_after_the_runner_has_gone(project):
    project.write("scriptrunner.toml", '[tasks.report]\ncall = "shop:report"\nschedule = "every 1s"\n')
    project.write("shop.py", "import colorsys\ndef report(): pass\n")
    runner = project.watch()
    project.await_runs("report", "succeeded", 2)
    runner.stop()
    (line,) = (line for line in project.cli("show", "report").stdout.splitlines() if line.startswith("warm start"))
    assert "imported once" in line and line.endswith("colorsys")
