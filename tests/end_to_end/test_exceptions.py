"""@except and a limit on catching up, through the installed command."""

import re
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

TODAY = datetime.now(UTC).date()
THESE_DAYS, FIRST_FREE_DAY = f"{TODAY - timedelta(1)}..{TODAY + timedelta(1)}", TODAY + timedelta(2)


def test_times_are_skipped_and_all_else_waits_until_the_file_is_edited(project):
    (closed := project.root / "closed.txt").write_text(f"{THESE_DAYS}\n")
    for name, tags in (("clock", "@every 200ms"), ("loop", "@sleepAfter 1h"), ("posted", "@queue")):
        project.shell(f"{name}.sh", f"{tags} @except ../closed.txt")
    project.watch()
    project.cli("post", "posted")
    (skipped,) = project.until(lambda: [run for run in project.runs() if run["missed"] > 2])
    assert (skipped["task"], skipped["reason"]) == ("clock.sh", f"excepted: {THESE_DAYS}")
    assert len(project.runs()) == 1
    free = f"{FIRST_FREE_DAY}T00:00:00.000+00:00"
    assert [(task["state"], task["next_at"]) for task in project.json("list")] == [
        ("excepted", at) for at in (free, free, None)
    ]
    assert project.json("check")["tasks"][0]["next_at"] == project.json("next", "clock")[0] == free
    why = project.cli("why", "clock").stdout
    assert f"skipped: the task has @except {THESE_DAYS}." in why and f"next due at {FIRST_FREE_DAY} 00:00" in why
    assert project.json("show", "clock")["settings"]["except"] == THESE_DAYS
    assert project.json("jobs")[0]["waits_for"] == f"its task has @except {THESE_DAYS}"
    project.cli("run", "posted")

    closed.write_text("# Open again.\n")
    for name, count in (("clock", 1), ("loop", 1), ("posted", 2)):
        project.await_runs(name, "succeeded", count)


def test_ticks_record_the_skips_and_commands_see_an_edit(project):
    (closed := project.root / "closed.txt").write_text(THESE_DAYS)
    project.shell("clock.sh", "@every 10ms @catchup all @except ../closed.txt")
    project.cli("tick")
    project.cli("tick")
    assert [(run["status"], run["reason"]) for run in project.runs()] == [("skipped", f"excepted: {THESE_DAYS}")]
    closed.unlink()
    assert project.json("list")[0]["problems"]
    closed.write_text("")
    assert [(task["state"], task["problems"]) for task in project.json("list")] == [("idle", [])]


def test_a_step_is_skipped_for_its_pipelines_time_and_what_follows_goes_on(project):
    project.shell("dump.sh", "@schedule manual")
    project.shell("report.sh", "@after dump @except 2020-12-25")
    project.shell("tidy.sh", "@finally dump")
    for day in ("2020-12-25", "2020-12-26"):
        project.cli("run", "dump", "--as-of", day)
    project.watch()
    project.await_runs("tidy", "succeeded", 2)
    found = sorted((run["scheduled_for"][:10], run["status"], run["reason"]) for run in project.runs("report"))
    assert found == [("2020-12-25", "skipped", "excepted: 2020-12-25"), ("2020-12-26", "succeeded", None)]


def test_a_missed_time_runs_only_within_its_limit(project):
    due = 0
    while time.time() >= due:  # The first tick has to come before the time.
        due = int(time.time()) + 3
        for name, limit in (("late", "1ms"), ("in_time", "2h")):
            moment = datetime.fromtimestamp(due, UTC).isoformat()
            project.shell(f"{name}.sh", f"@schedule once {moment} @catchup {limit}")
        project.cli("tick")
    project.until(lambda: time.time() > due)
    project.cli("tick")
    assert [project.runs(name)[-1]["status"] for name in ("in_time", "late")] == ["succeeded", "skipped"]
    assert "the runner was down, and @catchup was 1ms" in project.cli("why", "late").stdout


def test_the_manuals_examples(project):
    page = (Path(__file__).parents[2] / "docs/triggers.md").read_text()
    load, _, invoices = re.findall(r"```sh\n(#!.*?)```", page, re.DOTALL)
    project.write("load.sh", load.replace("/srv/inbox", str(project.out)))
    project.write("invoices.sh", invoices)
    (project.out / "orders.csv").write_text("a\nb\n")
    project.cli("tick")
    assert project.cli("logs", "load").stdout == "loading 2 orders\n"
    days = [at[:10] for at in project.json("next", "invoices", "--after", "2027-03-25", "--count", 2)]
    assert days == ["2027-03-25", "2027-03-30"]  # Easter.
    days = [at[:10] for at in project.json("next", "daily", "--except", "sat,sun", "--after", "2027-03-26", "-n", 1)]
    assert days == ["2027-03-29"]
