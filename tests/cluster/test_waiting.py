"""A program on one host waits for a job that another host runs."""

from contextlib import ExitStack

import psycopg
import pytest

from tests.cluster.scripts import GATED
from tests.pgbouncer import PgBouncer

LISTENERS = "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock' AND granted"


@pytest.mark.parametrize("is_pooled", [False, True], ids=["direct", "pooled"])
def test_a_wait_ends_with_its_job(cluster, postgres, is_pooled):
    with ExitStack() as stack:
        a, b = cluster(2, stack.enter_context(PgBouncer(postgres, 2)) if is_pooled else postgres)
        admin = stack.enter_context(psycopg.connect(postgres.url, autocommit=True))
        b.shell("export.sh", "@queue", f'{GATED}; echo result=7 >>"$TASK_REPORT"')
        b.watch()
        # The tests' own process may still be listening for an earlier test's jobs.
        earlier = {pid for (pid,) in admin.execute(LISTENERS)}

        def listeners():
            return {pid for (pid,) in admin.execute(LISTENERS)} - earlier

        waiter = a.start("post", "export", "--wait")
        a.await_lines("started")
        if not is_pooled:  # It listens again after losing its connection.
            (pid,) = a.until(listeners)
            admin.execute("SELECT pg_terminate_backend(%s)", [pid])
            a.until(lambda: listeners() - {pid})
        else:
            assert listeners() == set()
        (a.out / "go").touch()
        assert (waiter.wait(), waiter.log.splitlines()[-1]) == (0, "7")
