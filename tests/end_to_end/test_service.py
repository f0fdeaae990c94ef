"""The unit that `service` prints runs `watch` as it would run here."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def lines_of(unit, key):
    return [line.partition("=")[2].replace("%%", "%") for line in unit.splitlines() if line.startswith(f"{key}=")]


def start(project, unit):
    """As systemd does: in /, with the unit's variables alone."""
    assignments = [word for line in lines_of(unit, "Environment") for word in shlex.split(line)]
    for path in lines_of(unit, "EnvironmentFile"):
        assignments += shlex.split(Path(path).read_text(), comments=True)
    env = {"HOME": str(project.home)} | dict(assignment.split("=", 1) for assignment in assignments)
    words = shlex.split(lines_of(unit, "ExecStart")[0].replace("$$", "$"))
    assert os.path.dirname(words[0]) == os.path.dirname(sys.executable) and os.path.samefile(words[0], sys.executable)
    assert words[1:5] == ["-P", "-m", "runner", "watch"]
    return project.watch(*words[5:], env=env, cwd="/")


def verify(project, unit):
    if shutil.which("systemd-analyze"):
        (path := project.root / "scriptrunner.service").write_text(unit)
        done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
        assert done.returncode == 0 and "scriptrunner" not in done.stderr, done.stderr


def test_the_unit_keeps_the_settings_that_variables_gave(project):
    (work := project.root / '5% "odd" $dir').mkdir()
    project.shell("../more/a.sh", "@schedule daily", 'echo "$PWD"; command -v tool')
    tool = project.write("../bin/tool", "").resolve()
    project.env |= {"SCRIPTRUNNER_CWD": work.name, "SCRIPTRUNNER_INCLUDE": "more", "SCRIPTRUNNER_ENV": "live"}
    project.env |= {"TZ": "Asia/Tokyo", "PATH": f"bin:{project.env['PATH']}", "API_KEY": "hunter2"}
    unit = project.cli("service").stdout
    verify(project, unit)
    assert "hunter2" not in unit
    start(project, unit)
    assert project.cli("run", "a").stdout == f"{work}\n{tool}\n"
    assert project.json("list")[0]["timezone"] == "Asia/Tokyo"


@pytest.mark.parametrize(
    "variables",
    [
        {"SCRIPTRUNNER_DATABASE": "postgresql://me:hunter2@db/jobs"},
        {"SCRIPTRUNNER_DATABASE": "postgresql://db/jobs?password=hunter2"},
        {"SCRIPTRUNNER_DATABASE": "postgresql://db/jobs", "PGPASSWORD": "hunter2"},
        {"SCRIPTRUNNER_NOTIFY": "ntfys://hunter2"},
        {"SCRIPTRUNNER_SMTP": "smtp://me:hunter2@localhost"},
        {"UV_INDEX_URL": "https://me:hunter2@example.org/simple"},
    ],
)
def test_a_secret_goes_to_a_private_file_or_nowhere(project, variables):
    project.env |= variables | {"SCRIPTRUNNER_PROJECT": "shop"}
    refused = project.cli("service", code=1)
    assert not refused.stdout and "--secrets-file" in refused.stderr and "hunter2" not in refused.stderr
    unit = project.cli("service", "--secrets-file", "private.env").stdout
    verify(project, unit)
    private = project.root / "private.env"
    assert "hunter2" not in unit and lines_of(unit, "EnvironmentFile") == [str(private)]
    assert "hunter2" in private.read_text() and private.stat().st_mode & 0o777 == 0o600
    assert project.cli("service", "--secrets-file", "private.env").stdout == unit


def test_another_file_is_not_overwritten(project):
    mine = project.write("../mine.env", "A=1\n")
    assert "already there" in project.cli("service", "--secrets-file", mine, code=1).stderr
    assert mine.read_text() == "A=1\n"


def test_the_unit_uses_the_database_that_a_variable_names(project, postgres):
    project.shell("a.sh", "@schedule every 1s")
    project.env |= {"SCRIPTRUNNER_DATABASE": postgres.url, "SCRIPTRUNNER_PROJECT": "unit"}
    start(project, project.cli("service", "--secrets-file", "private.env").stdout)
    project.await_runs("a", "succeeded")
    assert not (project.state / "state.db").exists()
