"""Schedules without a zone follow the clock that `date` shows."""

import os
import shutil
import subprocess
import zoneinfo
from datetime import datetime
from importlib.resources import files
from pathlib import Path

import pytest

from runner.schedule.zones import named_zone, parse_zone
from tests.harness import COMMAND, Project

ZONE_FILES = files("tzdata") / "zoneinfo"
RULES = [
    "JST-9",
    "UTC+3",
    "<+0545>-5:45",
    "CET-1CEST,M3.5.0,M10.5.0/3",
    "AEST-10AEDT,M10.1.0,M4.1.0/3",
    "AAA3BBB,J70/1,J300/1",
    "AAA3BBB,70/1,300/1",
    "AAA5BBB",
]


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project


def hours_shown(project):
    """What the C library makes of a year of `0 5 * * *`."""
    times = [str(datetime.fromisoformat(time).timestamp()) for time in project.json("next", "0 5 * * *", "-n", 370)]
    code = "import sys, time; print(*{time.strftime('%H:%M', time.localtime(float(t))) for t in sys.argv[1:]})"
    python = os.path.join(os.path.dirname(COMMAND), "python")
    return subprocess.check_output([python, "-c", code, *times], env=project.env, text=True).split()


@pytest.mark.parametrize("value", [*RULES, "", ":", ":UTC", "Nowhere/Land"])
def test_times_follow_tz(project, value):
    project.env["TZ"] = value
    assert hours_shown(project) == ["05:00"]


@pytest.mark.parametrize("name", ["Asia/Tokyo", "Europe/Dublin", "Australia/Lord_Howe"])
def test_times_follow_a_copied_zone_file(project, name):
    project.env["TZ"] = f":{shutil.copy(ZONE_FILES / name, project.root / 'localtime')}"
    assert hours_shown(project) == ["05:00"]


def test_times_follow_a_copied_zone_that_no_posix_rule_describes(project):
    """Morocco's dates differ between releases of the zone database, so this copies the release that Python reads."""
    copies = [Path(folder, "Africa/Casablanca") for folder in (*zoneinfo.TZPATH, ZONE_FILES)]
    project.env["TZ"] = f":{shutil.copy(next(filter(Path.is_file, copies)), project.root / 'localtime')}"
    assert hours_shown(project) == ["05:00"]


def test_a_rule_is_stored_and_every_command_reads_it(project):
    project.env["TZ"] = "JST-9"
    project.shell("a.sh", "@schedule asap @schedule 0 3 * * * @until 2999-01-01", "echo $TASK_SCHEDULED_FOR > $OUT/due")
    project.cli("tick")
    assert project.lines("due")[0].endswith("+09:00")
    assert "a.sh" in project.cli("list").stdout
    assert "2999-01-01 23:59:59" in project.cli("show", "a.sh").stdout
    assert "succeeded" in project.cli("why", "a.sh").stdout
    report = project.json("check")
    assert (report["tasks"][0]["timezone"], report["warnings"]) == ("JST-9", [])


def test_a_name_with_a_colon_stays_a_name_and_an_unknown_one_is_a_warning(project):
    project.shell("a.sh", "@schedule daily")
    project.env["TZ"] = ":Europe/Berlin"
    assert project.json("check")["tasks"][0]["timezone"] == "Europe/Berlin"
    project.env["TZ"] = "Europe/Berln"
    assert "names no time zone, so times are in UTC" in project.json("check")["warnings"][0]["message"]


def test_users_write_names_and_never_rules():
    assert parse_zone("UTC+2").utcoffset(datetime(2030, 1, 1)).total_seconds() == -7200
    with pytest.raises(ValueError, match="use an IANA name"):
        named_zone("UTC+2")
