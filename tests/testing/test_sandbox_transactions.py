"""`connection=` under the fixture."""

from contextlib import suppress

import pytest

import runner
from runner.testing import Sandbox

psycopg = pytest.importorskip("psycopg")


def test_a_job_joins_the_queue_when_its_transaction_commits(project, postgres):
    project.shell("mail.sh", "@queue")
    with Sandbox(project.tasks) as sandbox:
        with psycopg.connect(postgres.url) as connection:
            runner.post("mail", "rolled back", name="a", connection=connection)
            connection.rollback()
            kept = runner.post("mail", "kept", name="a", connection=connection)
            with suppress(ZeroDivisionError), connection.transaction():
                runner.post("mail", "savepoint", connection=connection)
                raise ZeroDivisionError
            assert runner.post("mail", name="a", connection=connection).duplicate
            assert sandbox.queue.jobs == []
        assert [(job.id, job.payload, job.state) for job in sandbox.queue.jobs] == [(kept.id, "kept", "completed")]

        with postgres.connect() as connection:
            assert runner.post("mail", connection=connection).state == "succeeded"


def test_so_does_one_that_a_run_posts(project, postgres):
    project.shell("mail.sh", "@queue")
    body = f"""
        import psycopg, runner
        with psycopg.connect({postgres.url!r}) as connection:
            runner.post("mail", "rolled back", connection=connection)
            connection.rollback()
            runner.post("mail", "kept", connection=connection)
    """
    project.python("order.py", "@schedule manual", body)
    with Sandbox(project.tasks) as sandbox:
        assert sandbox.run("order").ok
        assert [(job.payload, job.state) for job in sandbox.queue.jobs] == [("kept", "completed")]
        assert [job.payload for job in sandbox.run_pipeline("order").jobs] == [None, "kept"]
