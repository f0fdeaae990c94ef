"""A long queue is cancelled at once, and an engine changes its jobs' rows afterwards."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.engine.dispatcher.claims import ClaimWriter
from runner.model.errors import NotFound
from runner.model.job import Kind
from runner.operations import documents, job_export
from runner.operations.posting import post_storage
from runner.operations.queue import jobs, long_queues
from runner.operations.team import audit
from runner.sdk import transactional
from runner.store.dispatch import cancellation_sweep
from runner.store.queue import cancellations, job_records
from runner.store.queue.jobs import new as new_job
from runner.store.records import claims


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(long_queues, "MIN_JOBS", 20)
    monkeypatch.setattr(cancellation_sweep, "JOBS_PER_TRANSACTION", 7)
    monkeypatch.setattr(job_export, "LONG_QUEUE", 2)


def cancel(cluster, **filters):
    return jobs.cancel(cluster.project, (), jobs.lanes(cluster.project, **filters))


def is_swept(cluster):
    return not list(cancellations.closed_queues(cluster.db))


def test_users_see_the_same_before_and_after_the_rows_are_changed(simulate):
    cluster, rng = simulate("@workers 2 @retries 0"), random.Random(1)
    (host,), project, db = cluster.hosts, cluster.project, cluster.db
    with db.transaction():
        db.skip_ids("jobs", cancellations.IDS_PER_BLOCK - 20)  # So that the jobs are cleared in two batches.
    choices = [{}, {"key": "a"}, {"key": "b", "priority": 3}, {"delay": "1h"}]
    old = cluster.post("job.sh", {"name": "n", "delay": "1h"}, *rng.choices(choices, k=40))
    old += cluster.post("job.sh", {}, payload=json.dumps("x" * 20_000))
    host.cycle()
    busy, failing = host.busy_workers()
    host.start(failing), host.start(busy), host.end(failing, "failed"), host.record()
    [elsewhere] = cluster.post("job.sh", {"key": "a", "queue": "kept"})
    listing = [documents.job(view) for view in jobs.listed(project, jobs.lanes(project), 99)]
    assert list(map(json.loads, job_export.texts(project, jobs.lanes(project), 99))) == listing
    assert any("the same key, is running" in (job["waits_for"] or "") for job in listing)

    assert cancel(cluster, queue="default") == len(old)
    assert not is_swept(cluster)
    assert [run for run, _ in claims.stop_requests(db, host.state.host)] == [host.queues[busy][0].run]
    assert audit.entries(project, None, 1)[0].detail == f"42 jobs, from {old[0]} to {old[-1]}"
    with pytest.raises(NotFound, match="its state is cancelled"):
        jobs.retry(project, old[:1])
    new = cluster.post("job.sh", {"name": "n"}, {"key": "a"}, {})
    assert "a runner must first clear the cancelled jobs" in jobs.find(project, new[0]).waits_for

    def seen():
        lanes = jobs.lanes(project)
        assert [view.job.id for view in jobs.listed(project, lanes, 99)] == [elsewhere, *new]
        assert [json.loads(text)["id"] for text in job_export.texts(project, lanes, 99)] == [elsewhere, *new]
        assert sorted(jobs.ids_in(project, lanes)) == [elsewhere, *new]
        assert sorted(job_records.unfinished_among(db, [*old, *new])) == new
        views = [jobs.find(project, id) for id in old]
        assert jobs.finished(project, "cancelled", None, None, 99) == views[::-1]
        return views, [job_records.find(db, id) for id in old]

    before = seen()
    while cancellation_sweep.sweep(db, [cluster.task("job.sh").id]):
        assert seen() == before
    assert is_swept(cluster)
    assert cluster.post("job.sh", {"name": "n"}) == new[:1]
    host.end(busy, "stopped")
    assert sorted(host.drain()) == [elsewhere, *new]


def test_no_cancelled_job_starts_and_other_queues_do_not_wait(simulate):
    cluster = simulate("@workers 2", hosts=2)
    host = cluster.hosts[0]
    for _ in range(2):  # The second cancellation comes while the first is there.
        cluster.post("job.sh", *[{}] * 200)
        assert cancel(cluster) == 200
    later, other = cluster.post("job.sh", {}, {"queue": "other"})
    assert [claim.job for claim in host.claim()] == [other]
    assert not any(each.claim() for each in cluster.hosts * 2)
    assert host.drain() == [other, later]
    assert is_swept(cluster)


def test_a_claim_that_was_chosen_before_the_cancellation_gets_no_job(simulate, monkeypatch):
    cluster, write = simulate(""), ClaimWriter.write
    cluster.post("job.sh", *[{}] * 30)
    monkeypatch.setattr(ClaimWriter, "write", lambda self, choice: (cancel(cluster), write(self, choice))[1])
    assert cluster.hosts[0].claim() == []


@pytest.mark.parametrize("simulate", ["postgres"], indirect=True)
def test_a_cancellation_waits_for_the_claims_that_are_under_way(simulate):
    cluster = simulate("", hosts=2)
    first, *_ = cluster.post("job.sh", *[{}] * 30)
    db = cluster.hosts[1].state.db
    with ThreadPoolExecutor() as pool, db.transaction():
        assert not list(cancellations.closed_to_claims(db, [cluster.task("job.sh").id]))
        db.all("UPDATE jobs SET state = 'running' WHERE id = ?", (first,))
        cancelling = pool.submit(cancel, cluster)
        while not db.value("SELECT COUNT(*) FROM pg_locks WHERE NOT granted AND locktype = 'advisory'"):
            assert not cancelling.done()
    assert cancelling.result() == 30
    assert db.value("SELECT state FROM jobs WHERE id = ?", (first,)) == "cancelled"


@pytest.mark.parametrize("seed", range(2))
def test_exactly_the_jobs_that_a_question_named_are_cancelled(simulate, seed):
    cluster, rng = simulate(""), random.Random(seed)
    project = cluster.project
    every = cluster.post("job.sh", *rng.choices([{}, {"key": "a"}, {"queue": "other"}], k=150))
    named = set(rng.sample(every, 135))
    kept = [id for id in every if id not in named]
    assert jobs.cancel(project, (), jobs.lanes(project), named) == len(named)
    assert not is_swept(cluster)
    assert sorted(jobs.ids_in(project, jobs.lanes(project))) == kept
    assert sum(depth.jobs for depth in jobs.lanes(project)) == len(kept)
    assert sorted(cluster.hosts[0].drain()) == kept
    assert is_swept(cluster)
    assert not cluster.db.all("SELECT * FROM cancellations")


def test_a_queue_with_jobs_in_a_state_that_was_not_chosen_keeps_those(simulate):
    cluster = simulate("")
    delayed, *_ = cluster.post("job.sh", {"delay": "1h"}, *[{}] * 30)
    assert cancel(cluster, state="ready") == 30
    assert jobs.ids_in(cluster.project, jobs.lanes(cluster.project)) == [delayed]


@pytest.mark.parametrize("simulate", ["postgres"], indirect=True)
def test_a_job_whose_transaction_commits_after_the_cancellation_is_kept(simulate, postgres):
    cluster = simulate("")
    project, task = cluster.project, cluster.task("job.sh")
    cluster.post("job.sh", *[{}] * 15)
    with postgres.connect() as connection, connection.transaction():
        new = new_job(task.id, Kind.POSTED, cluster.now, cluster.now, queue="default", name="n")
        [late] = transactional.write(connection, post_storage.prepare(cluster.db, task, [new], cluster.now))
        cluster.post("job.sh", *[{}] * 15)
        assert cancel(cluster) == 30
    assert not is_swept(cluster)
    assert jobs.find(project, late.id).job.state == "ready"
    assert [view.job.id for view in jobs.listed(project, jobs.lanes(project), 99)] == [late.id]
    assert cluster.post("job.sh", {"name": "n"}) == [late.id]
    assert cluster.hosts[0].drain() == [late.id]
