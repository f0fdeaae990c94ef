"""Opens a project, which is a task folder's settings with its state, and updates that state if no runner does."""

import atexit
import os
import stat
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import NamedTuple

from runner.config.files import UnusableFile
from runner.config.paths import task_folder
from runner.config.settings import load_settings
from runner.model.errors import UserError
from runner.model.post import RUN_STATE
from runner.model.settings import Settings
from runner.operations.exclusion import discovery, ownership
from runner.store import hosts
from runner.store.folder import access, wakeup
from runner.store.state import LAUNCHERS_FOLDER, State

REPLAY_TIME_S = 0.1  # Enough for an adopted launcher to report what happened while no engine listened.

Flags = Mapping[str, object]


class Project(NamedTuple):
    settings: Settings
    state: State
    flags: Flags
    token_name: str = ""  # Set while the web server acts for a request.

    @property
    def is_watched(self) -> bool:
        return wakeup.WATCH in wakeup.listening(self.state.folder)


def settings_for_runner(flags: Flags) -> Settings:
    """Load the settings for `watch` or `tick`, and check that a runner may start, before any file is created."""
    settings = load_settings(flags)
    require_folder(settings)
    discovery.require_no_conflict(settings, flags, starting_runner=True)
    # An empty folder given with --state, such as a container's volume, belongs to the first user who runs on it.
    if State.exists(settings.state) or not settings.state_given:
        ownership.require_own(settings, "a runner")
    for name in ("", wakeup.FOLDER, LAUNCHERS_FOLDER):
        access.require(os.path.join(settings.state, name), os.R_OK | os.W_OK | os.X_OK)
    return settings


def open_for_runner(flags: Flags) -> Project:
    settings = settings_for_runner(flags)
    return Project(settings, State.for_runner(settings.state, settings.database, settings.project), flags)


def require_folder(settings: Settings) -> None:
    try:
        is_folder = stat.S_ISDIR(os.stat(settings.tasks).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        is_folder = False
    except OSError as error:
        raise UserError(
            f"{settings.tasks}: {error.strerror}; run this as a user who can read the task folder"
        ) from None
    if not is_folder:
        raise UserError(f"{settings.tasks}: no such folder; create it, or name the task folder with --tasks")


def open_existing(flags: Flags) -> Project:
    """For commands such as `post` and `pause`, whose change would be lost in a state that no runner uses."""
    flags, settings = _located(flags)
    if settings.state_given or settings.database or State.exists(settings.state):
        project = _opened(flags, settings)
        if settings.state_given or not settings.database or hosts.every(project.state.db):
            return project
    place = (
        f"the database has no project {settings.project}" if settings.database else f"{settings.state} does not exist"
    )
    raise UserError(
        f"no runner has used {settings.tasks} yet: {place}; start `scriptrunner watch` on it first, or name the "
        "runner's folder with --tasks or its state with --state"
    )


def open_to_read(flags: Flags) -> Project:
    """If there is no state yet, a temporary one is used, so that the folder's tasks can still be shown."""
    flags, settings = _located(flags)
    if not (settings.database or State.exists(settings.state)):
        import shutil
        import tempfile

        require_folder(settings)
        settings = settings._replace(state=tempfile.mkdtemp(prefix="scriptrunner-"))
        atexit.register(shutil.rmtree, settings.state, ignore_errors=True)
    return refreshed(_opened(flags, settings))


def open_or_create(flags: Flags) -> Project:
    flags, settings = _located(flags)
    if not (settings.database or State.exists(settings.state)):
        require_folder(settings)
    if settings.database and ownership.other_owner(settings) is None:
        # The run's own posts find the database through the state folder.
        State.for_runner(settings.state, settings.database, settings.project).db.close()
    return _opened(flags, settings)


def _located(flags: Flags) -> tuple[Flags, Settings]:
    if os.environ.get(RUN_STATE) and not any(flags.get(name) for name in ("tasks", "state", "database")):
        # A run's working folder says nothing about where its task folder is.
        flags = {**flags, "state": os.environ[RUN_STATE]}
        return flags, Settings("", os.environ[RUN_STATE], state_given=True)
    try:
        settings = load_settings(flags)
    except UnusableFile:
        # A live runner keeps its last good settings, and commands must still be able to control it.
        if state := _watched_state(flags):
            return {**flags, "tasks": None, "state": state}, Settings("", state, state_given=True)
        raise
    discovery.require_no_conflict(settings, flags)
    return flags, settings


def _watched_state(flags: Flags) -> str | None:
    """The state folder of a `watch` that is up, found without reading the task folder's settings."""
    if named := flags.get("state") or os.environ.get("SCRIPTRUNNER_STATE"):
        states = {os.path.abspath(str(named))}
    else:
        states = {runner.state for runner in discovery.runners_of(task_folder(flags)) if runner.uid == os.geteuid()}
    watched = [state for state in states if wakeup.WATCH in wakeup.listening(state)]
    return watched[0] if len(watched) == 1 else None


def _opened(flags: Flags, settings: Settings) -> Project:
    if not State.is_complete(settings.state, settings.database):
        ownership.require_own(settings, "setting it up")
    state = State(settings.state, settings.database, settings.project)
    host = hosts.get(state.db, state.host)
    if host and host.folder != settings.tasks and not (flags.get("tasks") or os.environ.get("SCRIPTRUNNER_TASKS")):
        # A state knows its task folder, so --state alone is enough.
        flags = {**flags, "tasks": host.folder, "state": settings.state}
        try:
            settings = load_settings(flags)
        except UserError:
            if not (wakeup.listening(state.folder) or os.environ.get(RUN_STATE)):
                raise
            settings = settings._replace(tasks="")
    return Project(settings, state, flags)


def refreshed(project: Project, is_synced: bool = False) -> Project:
    """If no runner is up, store the folder's changes and the outcomes of runs that outlived their runner."""
    if not wakeup.listening(project.state.folder) and ownership.other_owner(project.settings) is None:
        if not is_synced:
            sync_folder(project)
        folder = project.state.path(LAUNCHERS_FOLDER)
        access.require(folder, os.R_OK | os.X_OK)
        # The folders with a dot hold what launchers have learned.
        if access.status(folder) and any(entry.is_dir() and entry.name[0] != "." for entry in os.scandir(folder)):
            record_outcomes(project)
    return project


def sync_folder(project: Project, replace_folder: bool = False) -> None:
    """Store the folder's tasks, if they have changed. Their schedules start only when a runner sees them.

    With `replace_folder`, this happens even if the state was last used with another task folder.
    """
    from runner.catalog.digest import folder_digest

    state, settings = project.state, project.settings
    known = hosts.every(state.db)
    host = next((host for host in known if host.id == state.host), None)
    # Looking at a cluster from a workstation does not make the workstation one of its hosts.
    is_ours = (replace_folder or host.folder == settings.tasks) if host else not known
    if not (is_ours and os.path.isdir(settings.tasks)):
        return
    if ownership.other_owner(settings) is not None:
        return  # Root trusts only its own scripts, so it would store that user's tasks as refused.
    stamp = folder_digest(settings)
    if not host or host.stamp != stamp:
        from runner.catalog.catalog import Catalog
        from runner.engine import registry

        listing = Catalog(project.flags).scan()
        with state.db.write():
            registry.apply_listing(
                state, registry.stored(state, settings), listing, stamp, state.now(), is_runner=False
            )


def record_outcomes(project: Project, until: Callable[[], bool] = lambda: True) -> None:
    """Record what became of runs that outlived their runner, without starting anything."""
    from runner.engine.loop import Engine
    from runner.engine.mode import RECORD_ONLY

    with closing(Engine(project.state, project.settings)) as engine:
        began = time.monotonic()
        engine.step(RECORD_ONLY, 0)
        while not engine.fault and (engine.launchers.runs or engine.launchers.filenos()):
            engine.step(RECORD_ONLY, 0.02)
            if time.monotonic() - began > REPLAY_TIME_S and (until() or not engine.launchers.runs):
                break
