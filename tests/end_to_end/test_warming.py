"""Warming a task runs some of its code, so it is only for tasks that are free to start."""

import os

import pytest

PRELOAD = "import os\nprint(__file__.split('/')[-2], file=open(os.environ['OUT'] + '/code', 'a'))\n"
INLINE = "# /// script\n# dependencies = []\n# ///\n"


@pytest.mark.parametrize("trigger", ["@schedule every 1s", "@queue"])
@pytest.mark.parametrize("start_paused", [False, True])
def test_no_code_runs_of_a_task_that_cannot_start(project, trigger, start_paused):
    uv = project.write("../bin/uv", '#!/bin/sh\necho uv >> "$OUT/code"; exit 1\n')
    project.env["PATH"] = f"{uv.parent}:{project.env['PATH']}"
    project.write("scriptrunner.toml", f"start_paused = {str(start_paused).lower()}\n")
    idle = {"paused": "", "disabled": "@enabled false", "broken": "@timeout never-ever"}
    idle |= {"expired": "@until 2001-01-01", "early": "@from 2999-01-01"}
    for folder, tags in {**idle, "z": ""}.items():
        project.write(f"{folder}/_preload.py", PRELOAD)
        script = project.python(f"{folder}/a.py", f"{trigger} {tags}")
        if folder in idle:
            project.write(f"{folder}/inline.py", f"{INLINE}{script.read_text()}# {folder}\n")
    project.shell("clock.sh", "@schedule every 1s", 'echo >> "$OUT/ticks"')
    if not start_paused:
        project.cli("run", "clock.sh")  # A pause needs a state.
        project.cli("pause", "paused/a.py")
        project.cli("pause", "paused/inline.py")
    project.watch()
    if start_paused:
        project.cli("resume", "clock.sh")
        project.cli("resume", "z/a.py")
        project.cli("post", "z/a.py")
    project.await_lines("code")
    project.await_lines("ticks", len(project.lines("ticks")) + 2)
    assert set(project.lines("code")) == {"z"}


def test_check_says_why_a_task_starts_cold(project):
    project.python("a.py", "@queue @warm false")
    assert "note: a.py: starts cold: it has @warm false" in project.cli("check").stdout.splitlines()


def test_show_and_check_say_what_a_task_gets(project):
    project.python("quick.py", "@schedule manual", "import logging\nlogging.basicConfig()\nimport dotenv")
    for number in range(7):
        project.python(
            f"slow{number}.py", "@schedule manual", f"import os\nos.environ['LC_X{number}'] = ''\nimport yaml"
        )
    assert project.json("show", "quick")["warm_start"] == "its imports will be learned in its next run"
    project.watch()
    for task in project.json("list"):
        project.cli("run", task["name"])
    assert "imported once: logging, dotenv" in project.cli("show", "quick").stdout
    notes = [line for line in project.cli("check").stdout.splitlines() if line.startswith("note:")]
    assert notes[0].endswith(
        "slow0.py: each run imports yaml and what follows it, since the code before it changes LC_X0"
    )
    assert notes[5:] == ["note: 2 other tasks could start sooner; `show` says how"]


def test_a_task_that_runs_only_at_start_up_is_not_watched_unless_it_runs_again(project):
    body = "import os, sys\nprint(bool(sys.getprofile()), file=open(os.environ['OUT'] + '/watched', 'a'))"
    project.write("boot.py", f"# @task\n# @schedule @reboot\n{body}\n")
    project.watch()
    project.await_runs("boot", "succeeded")
    project.cli("run", "boot.py")
    assert project.lines("watched") == ["False", "True"]


def test_what_was_learned_does_not_make_a_command_load_the_engine(project):
    project.python("a.py", "@schedule manual", "import json")
    project.cli("run", "a")
    project.until(lambda: os.listdir(project.state / "launchers") == [".plans"])
    imports = project.cli("runs", env=project.env | {"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "runner.store.records.runs" in imports and "runner.engine.loop" not in imports
