"""Warm starts of the tasks in scriptrunner.toml."""

import sys

from runner.catalog.catalog import Catalog
from runner.engine.command.resolver import Resolver


def test_a_called_functions_imports_are_made_ahead_and_shown_after_the_runner_has_gone(project):
    """Its script is scriptrunner's own, and the runner has another copy of it than the commands."""
    project.write("scriptrunner.toml", '[tasks.report]\ncall = "shop:report"\nschedule = "every 1s"\n')
    project.write("shop.py", "import colorsys\ndef report(): pass\n")
    runner = project.watch()
    project.await_runs("report", "succeeded", 2)
    runner.stop()
    (line,) = (line for line in project.cli("show", "report").stdout.splitlines() if line.startswith("warm start"))
    assert "imported once" in line and line.endswith("colorsys")


def test_a_python_command_is_learned_and_a_run_with_other_arguments_leaves_its_plan(project):
    table = '[tasks.a]\ncommand = "@python _report.py \'a b\'"\nschedule = "manual"\ncwd = "."\n'
    project.write("scriptrunner.toml", table)
    project.write("_report.py", "import colorsys, sys\nprint(sys.argv[1:])\n")
    project.write("_preload.py", "print('no command runs this')\n")
    project.watch()
    assert project.cli("run", "a").stdout == "['a b']\n"
    assert project.cli("run", "a", "--", "c d").stdout == "['a b', 'c d']\n"
    assert "imported once: colorsys" in project.cli("show", "a").stdout


def test_a_python_command_is_left_to_the_shell_if_that_could_matter(project):
    plain = ["a.py", 'a.py --to "a b" x=1']
    others = ["a.py $HOME", 'a.py "$HOME"', "a.py ~", "a.py *", "a.py > f", "a.py; true", "a.py\ntrue", "a.py # b"]
    others += ["a.py @python", "-u a.py", "-m a", "absent.py"]
    project.write("a.py", "")
    tables = (f"[tasks.t{n}]\ncommand = '''@python {text} '''\ncwd = '.'\n" for n, text in enumerate(plain + others))
    project.write("scriptrunner.toml", "".join(tables))
    listing = Catalog({"tasks": str(project.tasks)}).scan()
    programs = [Resolver(listing.settings).resolve(entry.spec) for entry in listing.entries.values()]
    assert len(programs) == len(plain + others)
    direct = {program.task: program.args for program in programs if program.interpreter == (sys.executable,)}
    assert direct == {"t0": (), "t1": ("--to", "a b", "x=1")}
