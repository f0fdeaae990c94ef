"""Hosts that record runs at the same time lock shared rows in one order, so that they cannot deadlock."""

import os
import re
from contextlib import closing

from runner.catalog.catalog import Catalog
from runner.engine import registry
from runner.engine.completion.recorder import Recorder
from runner.launcher.protocol import Ended
from runner.store.records import claims
from runner.store.state import State
from tests.engine.records import claim


def test_tasks_are_locked_before_alert_targets_and_those_in_one_order(project, postgres, monkeypatch):
    for name in "ab":
        project.shell(f"{name}.sh", f"@queue @ping http://localhost/{name}")  # Nothing here sends the pings.
    state = State(str(project.root / "state"), postgres.url, os.urandom(4).hex())
    listing, db = Catalog({"tasks": str(project.tasks), "state": state.folder}).scan(), state.db
    with closing(db):
        with db.write():
            found, _ = registry.apply_listing(state, registry.stored(state, listing.settings), listing, "", 0)
        locked, query, many = [], db.query, db.many

        def note(sql, row):
            if re.match("UPDATE tasks|INSERT INTO alert_targets", sql):
                locked.append("task" if sql.startswith("UPDATE") else row[0])

        monkeypatch.setattr(db, "query", lambda sql, row=(): note(sql, row) or query(sql, row))
        monkeypatch.setattr(db, "many", lambda sql, rows: [note(sql, row) for row in rows] and many(sql, rows))
        for runs in ({1: 1, 2: 2}, {3: 2, 4: 1}):
            held = {run: claim(run=run, task=task) for run, task in runs.items()}
            with db.transaction():
                claims.add(db, list(held.values()))
            Recorder(state, found).finish([Ended(run, "succeeded", 1, 2) for run in held], held)
    assert locked[:2] == ["task", "task"]
    assert len(locked) == 8 and locked[:4] == locked[4:]
