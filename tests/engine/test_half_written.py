"""No command runs a file that is still open for writing."""

import os
import subprocess
import sys

import pytest

from runner.catalog.scan import open_files
from tests.harness import Project

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
START = "#!/bin/sh\n# @task\n# @schedule asap\necho half >> $OUT/ran\n"


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project


def half_written(project, name, text=START):
    file = (project.tasks / name).open("w")
    file.write(text)
    file.flush()
    return file


def test_a_tick_leaves_a_new_file_until_it_is_closed(project):
    with half_written(project, "a.sh"):
        assert "still being written" in project.cli("tick").stderr
        assert project.cli("run", "a.sh", code=None).returncode
        assert project.lines("ran") == []
    assert [task["name"] for task in project.json("list")] == ["a.sh"]
    project.cli("tick")
    assert project.lines("ran") == ["half"]


def test_a_known_task_is_kept_and_its_job_waits(project):
    project.shell("a.sh", "@schedule asap")
    project.cli("tick")
    with half_written(project, "a.sh") as file:
        project.cli("tick")
        assert "open for writing" in project.cli("run", "a.sh", code=None).stderr
        assert ([task["name"] for task in project.json("list")], project.lines("ran")) == (["a.sh"], [])
        file.write("echo whole >> $OUT/ran\n")
    project.cli("tick")
    assert project.lines("ran") == ["half", "whole"]


def test_a_starting_watch_takes_the_file_when_it_is_closed(project):
    with half_written(project, "a.sh", "#!/bin/sh\n# @task\necho half >> $OUT/ran\n") as file:
        project.shell("marker.sh", "", "echo >> $OUT/marker")
        project.watch()
        project.await_lines("marker")
        assert project.lines("ran") == []
        file.write("echo whole >> $OUT/ran\n")
    assert project.await_lines("ran", 2) == ["half", "whole"]


@pytest.mark.parametrize("name", ["_job.sh", "_bootstrap.sh"])
def test_nor_is_a_hook_or_the_script_of_a_table_run(project, name):
    project.write("_job.sh", "true\n")
    project.write("scriptrunner.toml", '[tasks.a]\nscript = "_job.sh"\nschedule = "asap"\n')
    with half_written(project, name):
        project.cli("tick")
        assert project.lines("ran") == []
    project.cli("tick")
    assert project.lines("ran") == ["half"]


def test_half_of_the_settings_file_is_refused(project):
    with half_written(project, "scriptrunner.toml", '[tasks.a]\ncommand = "echo >> $OUT/ran"\n'):
        assert "still open for writing" in project.cli("tick", code=1).stderr
    assert project.lines("ran") == []


def test_a_writer_that_breaks_the_lease_does_not_end_the_process(tmp_path):
    code = """if True:
        import fcntl, os, sys
        from runner.catalog.scan import open_files
        real = fcntl.fcntl
        def interrupted(descriptor, command, argument):
            real(descriptor, command, argument)
            if (command, argument) == (fcntl.F_SETLEASE, fcntl.F_RDLCK):
                try:
                    os.open(sys.argv[1], os.O_WRONLY | os.O_NONBLOCK)
                except BlockingIOError:
                    print("broken")
        fcntl.fcntl = interrupted
        print(open_files.is_open_for_writing(sys.argv[1]))"""
    (tmp_path / "a").touch()
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "a"], text=True) == "broken\nFalse\n"


def test_without_leases_a_file_that_still_grows_is_being_written(tmp_path, monkeypatch):
    path = tmp_path / "a"
    path.touch()
    monkeypatch.setattr(open_files, "is_open_for_writing", lambda path: None)
    monkeypatch.setattr(open_files, "QUIET_S", 3600)
    monkeypatch.setattr(open_files.time, "sleep", lambda seconds: path.write_text("more"))
    assert open_files.is_being_written(str(path), os.stat(path))
    monkeypatch.setattr(open_files.time, "sleep", lambda seconds: None)
    assert not open_files.is_being_written(str(path), os.stat(path))
