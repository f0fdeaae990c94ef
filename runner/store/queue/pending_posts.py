"""Posts that are part of an application's own transaction, on PostgreSQL.

That transaction may stay open for long, so it locks no row that others need: it only inserts new ones. All reading is
done beforehand, on our own connection. A name goes into `pending_names`, and a trigger moves it to `job_names` during
the commit. If another post has taken the name by then, the trigger cancels the job as a duplicate, unless the
job replaces that post's.
"""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from runner.model.job import Job
from runner.model.post import PendingPost
from runner.store.backends.database import Database
from runner.store.queue import job_names, jobs

_TABLES = ("jobs", "job_names", "pending_names")
_PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE")
# A copy of the database, as Django makes for tests, has the same tables. A standby has the same ids too.
_IDENTITY = """(SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()) || ' ' ||
    floor(extract(epoch FROM pg_catalog.pg_postmaster_start_time()) * 1000)::bigint"""


class Reservation(NamedTuple):
    """The ids for new jobs, and where the jobs must go."""

    ids: list[int]
    schema: str
    identity: str
    schema_oid: int
    table_oids: list[int]


def reserve(db: Database, count: int) -> Reservation:
    ids = db.values("SELECT nextval('jobs_ids') FROM generate_series(1, ?)", (count,))
    oids = ", ".join(f"'{table}'::regclass::oid" for table in _TABLES)
    ((schema, identity, schema_oid, *table_oids),) = db.all(
        f"SELECT current_schema(), {_IDENTITY}, current_schema()::regnamespace::oid, {oids}"
    )
    return Reservation(sorted(ids), schema, identity, schema_oid, table_oids)


def statements(
    db: Database, reservation: Reservation, new: Sequence[Job], former_holders: Mapping[str, int]
) -> PendingPost:
    """For jobs with reserved ids. `former_holders` has the jobs whose names they may take."""
    columns, rows = jobs.as_rows(new)
    records = [
        {"id": job.id, **dict(zip(columns, map(_stored, row), strict=True))} for job, row in zip(new, rows, strict=True)
    ]
    for job, record in zip(new, records, strict=True):
        if job.name:
            record |= {"former_job": former_holders.get(job.name), "expires_at": job.queued_at + job_names.LIFETIME_MS}
    refusals = _refusals(db, reservation)
    cases = " ".join(f"WHEN {condition} THEN {index}" for index, condition in enumerate(refusals))
    insert = _insert(reservation.schema, ", ".join(["id", *columns]), any(job.name for job in new))
    return PendingPost(
        f"SELECT CASE {cases} END", list(refusals.values()), insert, json.dumps(records, ensure_ascii=False)
    )


def _stored(value: object) -> object:
    return int(value) if isinstance(value, bool) else value


def _refusals(db: Database, reservation: Reservation) -> dict[str, str]:
    """Conditions that never raise an error, so that a refusal leaves the transaction usable; and their messages."""
    schema = reservation.schema
    tables = ", ".join(f"{schema}.{table}" for table in _TABLES)
    is_allowed = [f"has_schema_privilege({reservation.schema_oid}::oid, 'USAGE')"] + [
        f"has_table_privilege({oid}::oid, '{privilege}')" for oid in reservation.table_oids for privilege in _PRIVILEGES
    ]
    return {
        "current_setting('transaction_read_only') = 'on'": (
            "the connection is read-only, so nothing was posted; pass the one that the transaction writes with"
        ),
        f"{_IDENTITY} <> '{reservation.identity}'": (
            f"the connection is not to the project's {db.place}, so nothing was posted; name the application's "
            "database in the `database` setting, or leave `connection` out and post after the commit"
        ),
        f"NOT ({' AND '.join(is_allowed)})": (
            "the connection's role may not write to the queue, so nothing was posted; with its name for ROLE, run "
            f"`GRANT USAGE ON SCHEMA {schema} TO ROLE; GRANT {', '.join(_PRIVILEGES)} ON {tables} TO ROLE`"
        ),
    }


def _insert(schema: str, columns: str, has_names: bool) -> str:
    """One statement, so that it is all or nothing with autocommit too. Its notification is sent at the commit.

    It gives each job whose name was already posted in this transaction, with the earlier job, unless it replaces that.
    """
    given = "SELECT value FROM json_array_elements(convert_from(%b, 'UTF8')::json)"
    wake = f"pg_notify('{schema}', 'command')"
    add = f"""INSERT INTO {schema}.jobs ({columns})
        SELECT {columns} FROM given, json_populate_record(NULL::{schema}.jobs, value)"""
    if not has_names:
        return f"WITH given AS ({given}), added AS ({add}) SELECT 0, 0 FROM {wake}"
    return f"""WITH given AS ({given}),
        named AS (SELECT (value ->> 'id')::bigint AS id, pending.*,
                CASE WHEN value ->> 'replaces' = '1' THEN value ->> 'key' END AS replaced_key
            FROM given, json_populate_record(NULL::{schema}.pending_names, value) AS pending WHERE name IS NOT NULL),
        repeated AS (SELECT id, MAX(earlier.job) AS job
            FROM named JOIN {schema}.pending_names AS earlier USING (task, name)
            WHERE NOT EXISTS (SELECT FROM {schema}.jobs WHERE jobs.id = earlier.job AND key = replaced_key)
            GROUP BY id),
        added AS ({add} WHERE id NOT IN (SELECT id FROM repeated)),
        noted AS (INSERT INTO {schema}.pending_names (job, task, name, former_job, expires_at)
            SELECT id, task, name, former_job, expires_at FROM named WHERE id NOT IN (SELECT id FROM repeated))
        SELECT id, job FROM repeated UNION ALL SELECT 0, 0 FROM {wake}"""
