"""Each time of a line that moves here from cron is run by one of the two. The catalog does not rescan unless told to.

The crontabs are edited at the real time, which is before every due time of 2090 and after every one of 2020.
"""

from contextlib import closing

import pytest

from runner.catalog.sources import system_cron
from tests.engine.scheduler.test_clock_jumps import Machine

LINE = "0 3 * * * root true\n"


@pytest.fixture
def crons(project, monkeypatch):
    """The crontab that cron has."""
    monkeypatch.setattr(system_cron, "ETC", str(project.root))
    monkeypatch.setattr(system_cron, "SPOOLS", ())
    monkeypatch.setattr(system_cron, "cron_is_running", lambda: True)
    project.write("crontab", "# @catchup once\n0 3 * * * true\n")
    (project.root / "crontab").write_text(LINE)
    return project.root / "crontab"


def statuses(machine):
    [name] = machine.catalog.listing.entries
    return [status for status, _ in machine.history(name)]


@pytest.mark.parametrize(("before", "after", "status"), [(LINE, "", "succeeded"), ("", LINE, "skipped")])
def test_an_edit_just_before_the_time_counts(project, crons, before, after, status):
    crons.write_text(before)
    machine = Machine(project, "2090-01-01 02:59:30")
    with closing(machine.engine):
        crons.write_text(after)
        machine.jump("2090-01-01 03:00:00")
        assert statuses(machine) == [status]


@pytest.mark.parametrize("rescan", [False, True])
@pytest.mark.parametrize(("year", "status"), [(2020, "skipped"), (2090, "succeeded")])
def test_a_late_runner_takes_the_time_only_if_the_line_was_gone_by_then(project, crons, rescan, year, status):
    machine = Machine(project, f"{year}-01-01 02:59:30")
    with closing(machine.engine):
        crons.write_text("")
        if rescan:
            machine.engine.offer(machine.catalog.scan())
        machine.jump(f"{year}-01-01 03:10:00")
        assert statuses(machine) == [status]
