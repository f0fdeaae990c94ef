import random
import uuid
from contextlib import closing

import pytest

from runner.model.run import Run
from runner.model.settings import Settings
from runner.model.task import Origin, Source, Task, TaskSpec, TaskStats, Timing
from runner.operations.project import Project
from runner.operations.task_state.status import TaskView
from runner.store.records import history
from runner.store.state import State
from runner.web.pages import charts
from runner.web.pages.task_list import Row
from runner.web.rendering import span

HOUR, DAY = 3_600_000, charts.DAY
NOW = 20_000 * DAY + 1000


@pytest.fixture(params=["sqlite", "postgres"])
def site(request, tmp_path):
    url = request.getfixturevalue("postgres").url if request.param == "postgres" else ""
    state = State(str(tmp_path), url, uuid.uuid4().hex)
    with closing(state.db):
        yield Project(Settings("", str(tmp_path)), state, {})


def fill(site, runs):
    """Each run is its start, end, task and status."""
    with site.state.db.write():
        site.state.db.many(
            """INSERT INTO runs (id, started_at, ended_at, task, status, kind, attempt, host)
            VALUES (?, ?, ?, ?, ?, '', 1, '')""",
            [(id * 3, *run) for id, run in enumerate(sorted(runs), 1)],
        )


def view(next_at=None, due_since=None, paused=False, **settings):
    spec = TaskSpec("a", Source(Origin.SCRIPT, "", ""), **{"queue": ""} | settings)
    stats = TaskStats(1, "a", NOW - 9 * DAY, paused, None, None, None, NOW - 2 * HOUR, 0, 0, 0)
    running: list[Run] = []
    return TaskView(Task(1, spec), stats, None, "idle", running, None, next_at, (), due_since)


def test_history_is_read_as_a_plain_count_would_have_it(site):
    chance = random.Random(1)
    starts = [NOW - chance.randrange(3 * DAY) for _ in range(2000)]
    runs = sorted((at, at + 5, chance.randrange(120), chance.choice(["succeeded", "failed"])) for at in starts)
    fill(site, runs)
    recent = history.recent(site.state.db, range(120), 4)
    stretches = history.stretches(site.state.db, range(120), NOW - DAY, HOUR, 1000)
    for task in range(120):
        own = [run for run in runs if run[2] == task]
        assert [mark.started_at for mark in recent[task]] == [run[0] for run in own[-4:]]
        wanted = own[-1 - sum(run[0] >= NOW - DAY for run in own) :]
        for status in ("succeeded", "failed"):
            assert sum(s.runs for s in stretches[task] if s.status == status) == sum(r[3] == status for r in wanted)


def test_the_timeline_keeps_a_long_run_and_draws_a_failure_on_top(site):
    minutes = [(at, at + 5, 1, "succeeded") for at in range(NOW - HOUR, NOW, 60_000)]
    fill(site, [(NOW - 2 * DAY, NOW - 5 * HOUR, 1, "succeeded"), (NOW - 90_000, NOW - 89_000, 1, "failed"), *minutes])
    task = view(NOW - 1000 + 12 * HOUR, timing=Timing(("0 0,12 * * *",)))
    assert [(bar.status, bar.start, bar.runs) for bar in charts.Timeline(site, [task], NOW).bars(task)] == [
        ("due", NOW - 1000 + 12 * HOUR, 1),
        ("due", NOW - 1000 + DAY, 1),
        ("succeeded", NOW - 2 * DAY, 1),
        ("succeeded", NOW - HOUR, 60),
        ("failed", NOW - 90_000, 1),
    ]


def test_the_timeline_says_where_it_stopped_reading(site, monkeypatch):
    monkeypatch.setattr(charts, "_MAX_TIMELINE_RUNS", 10)
    fill(site, [(at, at + 5, 1, "succeeded") for at in range(NOW - HOUR, NOW, 60_000)])
    bars = charts.Timeline(site, [view()], NOW).bars(view())
    assert [bar[:3] for bar in bars] == [
        ("unread", NOW - DAY, NOW - 600_000),
        ("succeeded", NOW - 600_000, NOW - 59_995),
    ]


@pytest.mark.parametrize(
    ("facts", "flags"),
    [
        ({"due_since": NOW - 2000}, ()),
        ({"due_since": NOW - 6000}, ("late",)),
        ({"expect_every": HOUR}, ("late",)),
        ({"expect_every": 3 * HOUR}, ()),
        ({"expect_every": HOUR, "paused": True}, ("paused",)),
    ],
)
def test_what_counts_as_late(facts, flags):
    assert Row.of(view(**facts), NOW).flags == flags


def test_durations_are_rounded_for_a_glance():
    assert list(map(span, (-5, 999, 1290, 61_500, HOUR + 61_000, DAY + 90 * 60_000))) == [
        *("0ms", "999ms", "1.2s", "1m1s", "1h1m", "1d1h")
    ]


def test_skips_have_their_own_track_and_count_times(site):
    fill(site, [(at, at + 5, 1, "succeeded") for at in range(NOW - HOUR, NOW, 120_000)])
    with site.state.db.write():
        site.state.db.many(
            """INSERT INTO runs (id, task, status, kind, attempt, host, scheduled_for, ended_at, missed, missed_until)
            VALUES (?, 1, 'skipped', '', 1, '', ?, ?, 3, ?)""",
            [(100 + n, at, at, at + 2) for n, at in enumerate(range(NOW - HOUR + 60_000, NOW, 120_000))],
        )
    placed = {each.bar.status: each for each in charts.Timeline(site, [view()], NOW).placed(view())}
    good, skipped = placed["succeeded"], placed["skipped"]
    assert (good.bar.times, skipped.bar.times, skipped.bar.is_uncounted) == (30, 90, False)
    assert good.y + good.height < skipped.y
