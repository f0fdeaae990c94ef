"""Freeing one name costs the same however many others are taken."""

from runner.model.job import Kind
from runner.store.queue import job_names, jobs


def test_a_cancel_does_not_read_its_tasks_other_names(new_state):
    db, steps = new_state("sqlite").db, []
    with db.transaction():
        [job] = jobs.add(db, [jobs.new(1, Kind.POSTED, 0, 0, queue="default", name="mine")])
        job_names.assign(db, 1, {"mine": job} | {f"other {n}": 99 for n in range(5000)}, job_names.LIFETIME_MS)
        db._connection.set_progress_handler(lambda: steps.append(1), 100)
        jobs.cancel(db, [job])
    assert len(steps) < 30
    assert list(job_names.holders(db, 1, ["mine", "other 7"])) == ["other 7"]
