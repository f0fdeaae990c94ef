"""Retention keeps what an unfinished pipeline's steps will be decided from."""

import pytest

from runner.model.job import JobState, Kind
from runner.model.run import Claim, Outcome
from runner.model.settings import Settings
from runner.store import retention, tasks
from runner.store.queue import jobs, pipelines, ready
from runner.store.records import claims

FIRST, WORK, STEP = 1, 2, 3


def succeed(db, task, count=1, **details):
    taken = ready.take(db, list(jobs.add(db, [jobs.new(task, Kind.MANUAL, 0, 0, **details)] * count)))
    made = [Claim(run, task, job, "manual", 1, "h", "l", "", 1, "", None) for run, job, *_ in taken]
    claims.add(db, made)
    jobs.mark_running(db, made)
    jobs.finish(db, made, JobState.SUCCEEDED)
    claims.end(db, [Outcome("succeeded", 0, 0, 0, *[None] * 5, claim.run) for claim in made])
    return made[0].job


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
@pytest.mark.parametrize("limit", [{"keep_runs": 0}, {"keep_for": 1}], ids=str)
def test_a_pipeline_looks_the_same_until_it_has_ended(new_state, backend, limit):
    db = new_state(backend).db
    with db.write():
        tasks.add(db, ["first", "work", "step"], 0)
        first = succeed(db, FIRST)
        succeed(db, WORK, 20, pipeline=first, parent_task=FIRST)
        step = jobs.new(STEP, Kind.AFTER, 0, 0, pipeline=first)
        waiting, _ = jobs.add(db, [step, step._replace(state="skipped")])
        succeed(db, FIRST)
    before = set(pipelines.members(db, [first]))

    def runs_after_pruning():
        list(retention.prune(db, Settings("", "", **limit), 1000))
        return db.value("SELECT COUNT(*) FROM runs")

    assert runs_after_pruning() == 3  # The first job's, and two of the fan-out.
    assert set(pipelines.members(db, [first])) == before

    with db.write():
        jobs.cancel(db, [waiting])
    assert runs_after_pruning() == 3  # What follows from that has yet to be decided.
    with db.write():
        pipelines.delete_endings(db, dict(pipelines.endings(db, [first])))
    assert runs_after_pruning() == 0
