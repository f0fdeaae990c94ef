"""A new database has exactly the tables of its format. The files beside this one were made by the release itself."""

import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from runner.model.errors import StoreUnavailable
from runner.store.backends import transfer
from runner.store.backends.sqlite import SQLite
from runner.store.migrations.schema import LATEST_FORMAT
from runner.store.state import State

PINNED = Path(__file__).with_name(f"format-{LATEST_FORMAT}.sql")
COUNTERS = {
    "format": LATEST_FORMAT, "tasks": 1, "jobs": 1, "runs": 1, "alerts": 1, "arrangements": 1, "pruned_at": 0,
    "jumped_from": 0, "jumped_to": 0,
}  # fmt: skip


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


def test_a_new_sqlite_database_has_the_released_tables(tmp_path):
    with closing(sqlite3.connect(":memory:")) as released, closing(State(str(tmp_path)).db) as db:
        released.executescript(PINNED.read_text())
        assert sqlite_definitions(db.all) == sqlite_definitions(released.execute)
        assert dict(db.all("SELECT * FROM counters")) == COUNTERS


def test_a_new_postgres_database_has_the_released_tables(postgres, tmp_path):
    with closing(State(str(tmp_path), postgres.url, uuid.uuid4().hex).db) as db:
        assert postgres_definitions(db) == PINNED.with_suffix(".postgres.txt").read_text().splitlines()
        assert dict(db.all("SELECT * FROM counters")) == COUNTERS


def test_a_migration_runs_as_written_and_is_undone_if_it_fails(tmp_path):
    script = "-- A comment;\nCREATE TABLE notes (text);\nINSERT INTO notes VALUES ('TEXT;\n');\n"
    with closing(SQLite(str(tmp_path / "db"))) as db:
        with pytest.raises(StoreUnavailable, match="syntax error"), db.write():
            db.run_migration(script + "NONSENSE")
        assert not db.has_table("notes")
        with db.write():
            db.run_migration(script)
        assert db.all("SELECT * FROM notes") == [("TEXT;\n",)]


def test_a_copy_leaves_out_the_tables_of_other_tools(postgres, tmp_path):
    source, target = State(str(tmp_path / "a")).db, State(str(tmp_path / "b"), postgres.url, uuid.uuid4().hex).db
    with closing(source), closing(target):
        source.all("CREATE TABLE backup_position (id)")
        source.all("ANALYZE")
        assert len(transfer.copy(source, target)) == 13
