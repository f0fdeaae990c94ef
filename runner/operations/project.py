"""A project is a task folder's settings together with its open state. A runner opens one here."""

import os
import stat
from collections.abc import Mapping
from typing import NamedTuple

from runner.config.settings import load_settings
from runner.model.errors import UserError
from runner.model.settings import Settings
from runner.operations.exclusion import discovery, ownership
from runner.store import access, wakeup
from runner.store.state import LAUNCHERS_FOLDER, State

Flags = Mapping[str, object]


class Project(NamedTuple):
    settings: Settings
    state: State
    flags: Flags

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
