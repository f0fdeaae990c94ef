"""`connection=`: runs a post's statements on the application's own psycopg connection, in its transaction.

The statements come from store/queue/pending_posts.py, through whichever process can open the state.
"""

from __future__ import annotations

import sys
from typing import Any

from runner.model.post import PendingPost, PostedJob, PostError, PostResult


def psycopg_connection(given: Any, may_be_async: bool = False) -> Any:
    """The psycopg connection that it is, or that Django or SQLAlchemy keeps in it."""
    connection = _unwrapped(given)
    psycopg = sys.modules.get("psycopg")
    if not (psycopg and isinstance(connection, (psycopg.Connection, psycopg.AsyncConnection))):
        kind = type(connection)
        raise PostError(
            f"connection is a {kind.__module__}.{kind.__name__}; pass a psycopg 3 connection to the project's "
            "PostgreSQL database, or leave it out and post after the commit, as with Django's transaction.on_commit"
        )
    if is_async(connection) and not may_be_async:
        raise PostError("connection is asynchronous; use `await runner.apost`")
    if connection.closed:
        raise PostError("connection is closed, so nothing was posted; pass an open one")
    if connection.info.transaction_status == psycopg.pq.TransactionStatus.INERROR:
        raise PostError("the connection's transaction has failed, so nothing was posted; roll it back first")
    return connection


def _unwrapped(given: Any) -> Any:
    if hasattr(given, "ensure_connection"):  # Django's `connection`.
        given.ensure_connection()
        return given.connection
    if hasattr(given, "get_bind") and not hasattr(given, "sync_session"):  # SQLAlchemy's Session.
        given = given.connection()
    if hasattr(given, "exec_driver_sql") and not hasattr(given, "sync_connection"):  # SQLAlchemy's Connection.
        if not given.in_transaction():
            given.begin()  # Otherwise its `commit` would do nothing.
        given = given.connection
    return getattr(given, "driver_connection", given)


def is_async(connection: Any) -> bool:
    return isinstance(connection, sys.modules["psycopg"].AsyncConnection)


def conninfo(connection: Any) -> str:
    from psycopg.conninfo import make_conninfo

    return make_conninfo(connection.info.dsn, password=connection.info.password or None)


def write(connection: Any, prepared: PostResult) -> list[PostedJob]:
    import psycopg

    _, jobs, pending = prepared
    assert pending
    # A cursor of our own, so that the connection's cursor factory and row factory play no part.
    with psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
        _require_accepted(pending, cursor.execute(pending.check.encode(), prepare=False).fetchall())
        cursor.execute(pending.insert.encode(), [pending.rows.encode()], prepare=False)
        return _with_duplicates(jobs, cursor.fetchall())


async def write_async(connection: Any, prepared: PostResult) -> list[PostedJob]:
    import psycopg

    _, jobs, pending = prepared
    assert pending
    async with psycopg.AsyncCursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
        await cursor.execute(pending.check.encode(), prepare=False)
        _require_accepted(pending, await cursor.fetchall())
        await cursor.execute(pending.insert.encode(), [pending.rows.encode()], prepare=False)
        return _with_duplicates(jobs, await cursor.fetchall())


def _require_accepted(pending: PendingPost, rows: list[Any]) -> None:
    if (index := rows[0][0]) is not None:
        raise PostError(pending.refusals[index])


def _with_duplicates(jobs: list[PostedJob], rows: list[Any]) -> list[PostedJob]:
    first_of = dict(rows)
    return [PostedJob(first_of[job.id], job.task, True) if job.id in first_of else job for job in jobs]
