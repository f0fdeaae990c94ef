"""What a task keeps, and what is said, when its file is edited."""

import sqlite3
from contextlib import closing

import pytest

from tests.harness import Project


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project


def crontab(project, *lines):
    project.write("crontab", "".join(f"# @task {title}\n0 0 1 1 * echo {word}\n" for title, word in lines))


def paused(project):
    return {task["title"]: task["paused"] for task in project.json("list")}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (("a", "b"), ("c", "b")),
        (("a", "b"), ("c", "d")),
        (("a", "b"), ("b", "a")),
        (("a", "a"), ("c", "a")),
        (("a", "b"), ("b", "b")),
    ],
)
def test_a_titled_line_keeps_its_pause_and_history_when_its_command_is_edited(project, before, after):
    crontab(project, *zip(("Bill", "Other"), before, strict=True))
    project.cli("run", "Bill")
    project.cli("pause", "Bill")
    crontab(project, *zip(("Bill", "Other"), after, strict=True))
    assert paused(project) == {"Bill": True, "Other": False}
    assert (len(project.runs("Bill")), project.runs("Other")) == (1, [])


def test_so_does_one_that_was_stored_without_a_fingerprint(project):
    crontab(project, ("Bill", "a"))
    project.cli("tick")
    project.cli("pause", "Bill")
    (path,) = (path for path in project.state.iterdir() if path.suffix in (".db", ".sqlite", ".sqlite3"))
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE tasks SET fingerprint = ''")
        db.execute("UPDATE specs SET spec = json_remove(spec, '$.source.fingerprint')")
    crontab(project, ("Bill", "b"))
    assert paused(project) == {"Bill": True}


def test_so_does_one_that_is_taken_out_and_comes_back_edited(project):
    crontab(project, ("Bill", "a"))
    project.cli("tick")
    project.cli("pause", "Bill")
    crontab(project)
    assert paused(project) == {}
    crontab(project, ("Bill", "b"))
    assert paused(project) == {"Bill": True}


def test_a_line_without_a_title_is_a_new_task_once_its_command_changes(project):
    project.write("crontab", "0 0 1 1 * echo a\n")
    project.cli("tick")
    project.cli("pause", "echo")
    project.write("crontab", "0 0 1 1 * echo b\n")
    assert paused(project) == {"echo": False}


@pytest.mark.parametrize("tags", ["@schedule asap", "@timeout 5m", "@description Bills"])
def test_a_live_script_that_loses_its_task_tag_stops_with_a_problem(project, tags):
    script = project.shell("a.sh", tags, "echo >> $OUT/ran")
    project.cli("tick")
    project.write("a.sh", script.read_text().replace("# @task\n", ""))
    assert "but no @task" in project.cli("tick").stderr
    [task] = project.json("list")
    assert (task["state"], project.lines("ran")) == ("broken", [""])
    project.write("a.sh", "#!/bin/sh\n")
    assert project.json("list") == []


def test_a_live_task_that_is_taken_for_a_copy_stops_with_a_problem(project):
    project.shell("purge_old.sh", "@schedule manual")
    project.cli("tick")
    project.shell("purge.sh", "@schedule manual")
    assert [task["name"] for task in project.json("list") if task["state"] == "broken"] == ["purge_old.sh"]
