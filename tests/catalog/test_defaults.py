"""[defaults] in scriptrunner.toml."""

import pytest

from runner.catalog.describe import describe
from runner.model.errors import UserError
from runner.model.task import Catchup, Overlap


def specs(folder, defaults, **flags):
    folder.write("scriptrunner.toml", f"[defaults]\n{defaults}\n")
    listing = folder.scan(**flags)
    assert (folder.problems(**flags), listing.warnings) == ([], ())
    return {entry.spec.title: entry.spec for entry in listing.entries.values()}


def task(folder, name, *tags):
    folder.write(name, "".join(f"# @{tag}\n" for tag in ("task", *tags)) + "true\n")


def test_a_tasks_own_tags_win(folder):
    task(folder, "plain.sh", "schedule daily")
    task(folder, "own.sh", "schedule daily", "timeout none", "except sat", "env A=own", "secret MINE")
    task(folder, "changed.sh", "schedule daily")
    defaults = 'timeout = "1h"\nexcept = ["sun"]\nenv = { A = "1", B = "2" }\nsecret = "SHARED"'
    found = specs(folder, f'{defaults}\n[tasks."changed.sh"]\ntimeout = "2m"\n[tasks.table]\ncommand = "true"')
    timeouts = {name: spec.timeout for name, spec in found.items()}
    assert timeouts == {"plain.sh": 3_600_000, "own.sh": None, "changed.sh": 120_000, "table": 3_600_000}
    own = found["own.sh"]
    assert (own.env, own.secrets) == ((("A", "own"), ("B", "2")), ("MINE", "SHARED"))
    assert [len(spec.timing.exceptions) for spec in (own, found["plain.sh"])] == [1, 1]
    assert describe(own, only_defaults=True) == [("env", "B=2"), ("secret", "SHARED")]


def test_what_a_crontab_says_wins_but_not_what_cron_assumes(folder):
    lines = "# @task before\n0 3 * * * one\nCRON_TZ=Asia/Tokyo\nA=cron\n# @task after\n0 3 * * * two\n"
    folder.write("crontab", lines)
    found = specs(folder, 'timezone = "Europe/Zurich"\noverlap = "skip"\nenv = { A = "1" }')
    before, after = found["before"], found["after"]
    assert (before.timing.timezone, before.env) == ("Europe/Zurich", (("A", "1"),))
    assert (after.timing.timezone, after.env) == ("Asia/Tokyo", ())
    assert (after.overlap, after.catchup) == (Overlap.SKIP, Catchup.SKIP)


def test_a_default_reaches_only_the_tasks_that_it_suits(folder):
    task(folder, "loop.sh")
    task(folder, "nightly.sh", "schedule daily")
    task(folder, "asked.sh", "schedule manual")
    task(folder, "step.sh", "after nightly.sh")
    found = specs(folder, 'sleep_after = "5s"\noverlap = "replace"\nexpect_every = "25h"')
    assert {name: spec.defaulted for name, spec in found.items()} == {
        "loop.sh": ("sleepAfter", "expectEvery"),
        "nightly.sh": ("overlap", "expectEvery"),
        "asked.sh": ("overlap",),
        "step.sh": (),
    }


def test_a_default_sleep_does_not_turn_a_misplaced_schedule_into_a_loop(folder):
    folder.write("scriptrunner.toml", '[defaults]\nsleep_after = "5s"')
    folder.write("nightly.sh", "# @task\n# schedule: 0 3 * * *\ntrue\n")
    assert folder.scan().entries["nightly.sh"].problems


def test_an_overlay_replaces_and_unsets(folder):
    task(folder, "a.sh", "schedule daily")
    text = 'timeout = "1h"\nlock = "one"\n[env.staging.defaults]\nenabled = false\nlock = ""'
    spec = specs(folder, text, env="staging")["a.sh"]
    assert (spec.timeout, spec.lock, spec.enabled) == (3_600_000, "", False)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('schedule = "daily"', "schedule cannot be a default, since it decides when one task starts"),
        ('command = "true"', "command cannot be a default"),
        ('ping = "https://example.org/1"', "ping cannot be a default"),
        ('timeuot = "1h"', "did you mean timeout"),
        ("timeout = 5", "needs a unit"),
        ('until = "soon"', "until: "),
    ],
)
def test_a_mistake_is_reported_once_and_a_runner_keeps_its_last_good_defaults(folder, line, message):
    task(folder, "a.sh", "schedule daily")
    folder.write("scriptrunner.toml", "[defaults]\nretries = 1")
    catalog = folder.catalog()
    folder.write("scriptrunner.toml", f"[defaults]\nretries = 22\n{line}")
    listing = catalog.scan()
    assert [(problem.line, message in problem.message) for problem in listing.problems] == [(3, True)]
    assert (listing.entries["a.sh"].spec.retries, listing.entries["a.sh"].problems) == (1, ())
    with pytest.raises(UserError, match=f"scriptrunner.toml:3: .*{message}"):
        folder.catalog()
    folder.write("scriptrunner.toml", "[defaults]\nretries = 3")
    assert catalog.scan().entries["a.sh"].spec.retries == 3
