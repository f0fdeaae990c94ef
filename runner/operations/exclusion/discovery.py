"""Finds the live runners of a task folder, whoever started them, so that no command uses a second state beside one."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from runner.model.errors import UserError
from runner.model.settings import Settings
from runner.store.folder import runner_directory, wakeup
from runner.store.folder.access import user_name

_MAX_RELEASES = 20


class LiveRunner(NamedTuple):
    pid: int
    tasks: str  # With its symlinks unresolved, so that a reader follows them to the current release.
    releases: list[str]  # The real paths that the task folder has had.
    state: str
    project: str
    env: str
    has_database: bool
    uid: int = -1  # Set by the reader, from the entry's owner.


class Registration:
    """Lists this process as a runner of its task folder. Refuses if a runner with another state is listed."""

    def __init__(self, settings: Settings, flags: Mapping[str, object], warn: Callable[[str], None]) -> None:
        self._settings, self._warn = settings, warn
        self._releases: list[str] = []
        self._entry: runner_directory.Entry | None = None
        self._has_warned = False
        self.refresh()
        try:
            # Checked after listing, so that of two runners that start together at least one sees the other.
            for other in require_no_conflict(settings, flags, starting_runner=True):
                warn(f"{_describe(other, settings)}; tasks may run twice until one of the two is stopped")
        except UserError:
            self.close()
            raise

    def refresh(self) -> None:
        settings, release = self._settings, os.path.realpath(self._settings.tasks)
        if self._entry and self._entry.is_listed and release in self._releases:
            return
        self._releases = list(dict.fromkeys([release, *self._releases]))[:_MAX_RELEASES]
        state, has_database = os.path.realpath(settings.state), bool(settings.database)
        me = LiveRunner(
            os.getpid(), settings.tasks, self._releases, state, settings.project, settings.env, has_database
        )
        try:
            entry = runner_directory.Entry(runner_directory.RUNNERS, me._asdict())
        except OSError as error:
            if not self._has_warned:
                self._warn(
                    f"{runner_directory.FOLDER}: {error.strerror}; make it writable, or other users' commands "
                    "cannot tell that this runner is up"
                )
            self._has_warned = True
            return
        self.close()
        self._entry = entry

    def close(self) -> None:
        if self._entry:
            self._entry.close()
            self._entry = None


def runners_of(tasks: str) -> list[LiveRunner]:
    found, real = [], os.path.realpath(tasks)
    for uid, content in runner_directory.live_entries(runner_directory.RUNNERS):
        if runner := _parsed(uid, content):
            with suppress(OSError, ValueError):  # Its path may be unreadable for this user, or invalid.
                if tasks == runner.tasks or real in runner.releases or os.path.samefile(tasks, runner.tasks):
                    found.append(runner)
    return found


def _parsed(uid: int, content: object) -> LiveRunner | None:
    """Any user may have written the entry, so its types are checked."""
    match content:
        case {
            "pid": int(pid),
            "tasks": str(tasks),
            "releases": list(releases),
            "state": str(state),
            "project": str(project),
            "env": str(env),
            "has_database": bool(has_database),
        }:
            return LiveRunner(pid, tasks, releases, state, project, env, has_database, uid)
    return None


def require_no_conflict(
    settings: Settings, flags: Mapping[str, object], starting_runner: bool = False
) -> list[LiveRunner]:
    """Refuse if the task folder has a live runner on another state, unless this state was chosen on purpose.

    Any user can claim to be a runner. So a runner that root starts is refused only because of root's own, or that of
    the task folder's owner, who decides what runs anyway. Conflicting runners that do not refuse it are returned.
    """
    if _chosen("state", flags):
        return []
    others = [runner for runner in runners_of(settings.tasks) if _conflicts(runner, settings, flags)]
    if not others or _has_own_runner(settings):
        return []
    trusted = (0, os.stat(settings.tasks).st_uid) if starting_runner and os.geteuid() == 0 else None
    for other in others:
        if trusted is None or other.uid in trusted:
            who = "" if other.uid == os.geteuid() else f"run this as {user_name(other.uid)} and "
            fix = "stop that runner first" if starting_runner else f"{who}add `--state {other.state}`"
            raise UserError(f"{_describe(other, settings)}; {fix}, or choose a separate state with --state")
    return others


def _conflicts(runner: LiveRunner, settings: Settings, flags: Mapping[str, object]) -> bool:
    if runner.state == os.path.realpath(settings.state):
        return False
    if runner.has_database and settings.database and runner.project == settings.project:
        return False  # They share locks and pauses through the database.
    is_other_project = _chosen("project", flags) and settings.project != runner.project
    is_other_env = _chosen("env", flags) and settings.env != runner.env
    return not (is_other_project or is_other_env)


def _chosen(setting: str, flags: Mapping[str, object]) -> bool:
    return bool(flags.get(setting) or os.environ.get(f"SCRIPTRUNNER_{setting.upper()}"))


def _has_own_runner(settings: Settings) -> bool:
    """If so, it is the other runner that uses a second state, perhaps a scratch one."""
    with suppress(UserError):
        return wakeup.WATCH in wakeup.listening(settings.state)
    return False


def _describe(other: LiveRunner, settings: Settings) -> str:
    return (
        f"{settings.tasks} has a live runner (user {user_name(other.uid)}, pid {other.pid}) with the state "
        f"{other.state}, but this would use {settings.state}"
    )
