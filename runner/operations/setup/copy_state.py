"""Moves a project from SQLite to PostgreSQL."""

import os

from runner.config.settings import load_settings
from runner.model.errors import UserError, WrongUse
from runner.operations.exclusion import discovery, ownership
from runner.operations.project import Flags, Project, refreshed
from runner.store.backends import transfer
from runner.store.backends.sqlite import SQLite
from runner.store.folder import access, wakeup
from runner.store.migrations import schema
from runner.store.records import claims
from runner.store.state import SQLITE_FILE, State


def copy_state(flags: Flags) -> dict[str, int]:
    """Returns the number of rows copied, for each table."""
    settings = load_settings(flags)
    if not settings.database:
        raise WrongUse("name the database to copy into, with --database and --project")
    discovery.require_no_conflict(settings, flags)
    # The default state folder depends on the project's name, which the SQLite runner may not have had.
    folders = [settings.state, load_settings({**flags, "project": "", "database": ""}).state]
    folder = next((folder for folder in folders if access.status(os.path.join(folder, SQLITE_FILE))), None)
    if folder is None:
        raise UserError(
            f"there is no SQLite state in {' or '.join(dict.fromkeys(folders))}; name its folder with --state"
        )
    for place in (settings, settings._replace(state=folder)):
        ownership.require_own(place, "copying it")
    if wakeup.listening(folder):
        raise UserError(f"a runner is using {folder}; stop it first, so that nothing is left behind")
    source = SQLite(os.path.join(folder, SQLITE_FILE))
    schema.migrate(source)
    if not (old := State(folder)).url:
        refreshed(Project(settings, old, flags))
    if running := claims.every(source):
        raise UserError(
            f"run {running[0].run} is still under way; wait for it, or end it with `scriptrunner stop --all`"
        )
    copied = transfer.copy(source, State(folder, settings.database, settings.project).db)
    if not State.exists(settings.state):
        State.carry_host(folder, settings.state)
    # From here on, commands and runs that know only the state folder use the new database.
    for state in {folder, settings.state}:
        State.for_runner(state, settings.database, settings.project)
    return copied
