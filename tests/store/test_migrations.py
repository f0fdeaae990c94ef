"""A new database has exactly the tables of its format. The files beside this one were made by the release itself."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from runner.model.errors import StoreUnavailable
from runner.store.backends import transfer
from runner.store.migrations.schema import LATEST_FORMAT

PINNED = Path(__file__).with_name(f"format-{LATEST_FORMAT}.sql")
COUNTERS = {"format": LATEST_FORMAT, "tasks": 1, "arrangements": 1, "pruned_at": 0, "jumped_from": 0, "jumped_to": 0}


def sqlite_definitions(execute):
    return {name: sql and sql.split() for name, sql in execute("SELECT name, sql FROM sqlite_master")}


def postgres_definitions(db):
    columns = db.all(
        """SELECT concat_ws(' ', table_name, column_name, data_type, 'COLLATE ' || collation_name,
        CASE is_nullable WHEN 'NO' THEN 'NOT NULL' END, 'DEFAULT ' || column_default)
        FROM information_schema.columns WHERE table_schema = current_schema() ORDER BY table_name, ordinal_position"""
    )
    constraints = db.all(
        """SELECT conname || ' ' || pg_get_constraintdef(oid) FROM pg_constraint
        WHERE connamespace = current_schema()::regnamespace AND contype <> 'n' ORDER BY conname"""
    )
    indexes = db.all(
        """SELECT replace(indexdef, schemaname || '.', '') FROM pg_indexes WHERE schemaname = current_schema()
        ORDER BY indexname"""
    )
    return [line for (line,) in columns + constraints + indexes]


def test_a_new_sqlite_database_has_the_released_tables(new_state):
    db = new_state("sqlite").db
    with closing(sqlite3.connect(":memory:")) as released:
        released.executescript(PINNED.read_text())
        assert sqlite_definitions(db.all) == sqlite_definitions(released.execute)
    assert dict(db.all("SELECT * FROM counters")) == COUNTERS


def test_a_new_postgres_database_has_the_released_tables(new_state):
    db = new_state("postgres").db
    assert postgres_definitions(db) == PINNED.with_suffix(".postgres.txt").read_text().splitlines()
    assert dict(db.all("SELECT * FROM counters")) == COUNTERS


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_a_migration_runs_as_written_and_is_undone_if_it_fails(new_state, backend):
    db = new_state(backend).db
    script = "-- A comment;\nCREATE TABLE notes (note TEXT);\nINSERT INTO notes VALUES ('INTEGER;\n? %');\n"
    with pytest.raises(StoreUnavailable, match="missing"), db.write():
        db.run_migration(script + "DROP TABLE missing")
    assert not db.has_table("notes")
    with db.write():
        db.run_migration(script)
    assert db.all("SELECT * FROM notes") == [("INTEGER;\n? %",)]


def test_a_copy_leaves_out_the_tables_of_other_tools(new_state):
    source = new_state("sqlite").db
    source.all("CREATE TABLE backup_position (id)")
    source.all("ANALYZE")
    assert len(transfer.copy(source, new_state("postgres").db)) == 24
