"""Applies the migrations that a database has not had yet."""

import os

from runner.model.errors import UserError
from runner.store.backends.database import Database

LATEST_FORMAT = 2


def stored_format(db: Database) -> int:
    return db.counter("format") if db.has_table("counters") else 0


def migrate(db: Database) -> bool:
    """Bring the tables up to date. True if there were none."""
    if stored_format(db) == LATEST_FORMAT:
        return False
    with db.write():
        found = stored_format(db)
        if found > LATEST_FORMAT:
            raise UserError(
                f"{db.place}: written by a newer scriptrunner (format {found}; this one reads up to "
                f"{LATEST_FORMAT}); upgrade scriptrunner"
            )
        for number in range(found + 1, LATEST_FORMAT + 1):
            with open(os.path.join(os.path.dirname(__file__), db.dialect, f"{number}.sql")) as file:
                db.run_migration(file.read())
        db.set_counter("format", LATEST_FORMAT)
    return found == 0
