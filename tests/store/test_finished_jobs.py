"""Who hears of a job's end, and for how long the job is then kept."""

from contextlib import closing

import psycopg
import pytest

from runner.model.errors import NotFound
from runner.model.job import Kind
from runner.model.run import Claim, Outcome
from runner.model.settings import Settings
from runner.operations.project import Project
from runner.operations.queue import job_snapshots
from runner.store import retention, tasks
from runner.store.job_feed import ANY_JOB, JobFeed
from runner.store.queue import jobs
from runner.store.records import claims

DAY_MS = 86_400_000


@pytest.fixture(params=["sqlite", "postgres"])
def state(request, new_state):
    made = new_state(request.param)
    with made.db.write():
        tasks.add(made.db, ["mail"], 0)
    return made


def test_a_listener_is_woken_by_a_commit_and_by_nothing_else(state):
    db = state.db
    with closing(JobFeed(state)) as feed:
        assert feed.wait(30) == [ANY_JOB]  # It has begun to listen.
        with pytest.raises(KeyError), db.transaction():
            db.announce([1])
            raise KeyError
        with db.transaction():
            db.value("SELECT 1")
        assert feed.wait(0.05) == []
        with db.transaction():
            jobs.cancel(db, [9, 4])
            db.announce([11])
        assert feed.wait(30) == [range(4, 12)]


def test_postgres_sends_nothing_while_nobody_waits(new_state):
    state = new_state("postgres")
    with psycopg.connect(state.url, autocommit=True) as observer:
        observer.execute(f"LISTEN {state.db._jobs_channel}")
        with state.db.transaction():
            jobs.cancel(state.db, [1])
        with closing(JobFeed(state)) as feed:
            feed.wait(30)
            with state.db.transaction():
                jobs.cancel(state.db, [2])
        assert [found.payload for found in observer.notifies(timeout=30, stop_after=1)] == ["2 2"]


def test_a_cancelled_job_is_kept_for_a_week_or_as_long_as_its_runs(state):
    db, now = state.db, state.now()
    old = jobs.new(1, Kind.POSTED, now - 60 * DAY_MS, now - 60 * DAY_MS, queue="default", payload="1")
    with db.write():
        small, large, tried = jobs.add(db, [old, old._replace(payload="1" * 20_000), old])
        for run, days in ((1, 0), (2, 10)):
            claims.add(db, [Claim(run, 1, tried, "posted", run, "h", "l", "", 1, "default", None)])
            ending = dict.fromkeys(Outcome._fields) | {"status": "failed", "reason": "no", "run": run}
            claims.end(db, [Outcome(**ending | dict.fromkeys(("started_at", "ended_at"), now + days * DAY_MS))])
        jobs.cancel(db, [small, large, tried])
    project, settings = Project(None, state, {}), Settings("", "")
    found = [job_snapshots.snapshot(project, id, is_full=True) for id in (small, large, tried)]
    assert [(job.state, job.payload, len(job.attempts)) for job in found] == [
        ("cancelled", 1, 0),
        ("cancelled", None, 0),
        ("cancelled", 1, 2),
    ]

    def kept_after(days):
        with db.write():
            db.set_counter("pruned_at", 0)  # Or it would distrust a clock that jumps.
        list(retention.prune(db, settings, now + days * DAY_MS))
        return list(db.values("SELECT id FROM jobs ORDER BY id"))

    assert [kept_after(days) for days in (6, 8, 31, 41)] == [[small, large, tried], [tried], [tried], []]
    with pytest.raises(NotFound, match="no longer kept"):
        job_snapshots.snapshot(project, tried)
    with pytest.raises(NotFound, match="never been"):
        job_snapshots.snapshot(project, tried + 1)
