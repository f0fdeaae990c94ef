"""What a long queue costs the reads that changes and pages wait for, counted in SQLite's own steps."""

from contextlib import closing

from runner.model.job import Kind
from runner.store.queue import jobs, ready
from runner.store.state import State


def test_a_cycle_does_not_read_every_delayed_job(tmp_path):
    with closing(State(str(tmp_path)).db) as db:
        with db.write():
            jobs.add(db, [jobs.new(1, Kind.POSTED, 0, 10_000 - number, queue="q") for number in range(5000)])
        steps = []
        db._connection.set_progress_handler(lambda: steps.append(1), 1)
        with db.transaction():
            ready.release_due(db, 5001)
        assert next(ready.next_delayed(db))[0] == 5002
        assert len(steps) < 1000
