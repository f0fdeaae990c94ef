"""Keeps root from making files in another user's state, which that user's runner could then not open.

Root may read and control such a state: that changes only the database, and SQLite gives the files that it makes as root
to the database's owner. An engine makes many more, so root may not run one there.
"""

import os

from runner.model.errors import UserError
from runner.model.settings import Settings
from runner.store.folder import access
from runner.store.state import State


def other_owner(settings: Settings) -> int | None:
    """The uid of the user who owns the state, or would own a new one, if that is not root and this process is."""
    if os.geteuid() != 0:
        return None
    owner = State.owner(settings.state)
    place = access.nearest_visible(settings.state)
    if owner is None:
        if settings.state_given and not access.status(settings.state):
            return None
        owner = os.stat(place).st_uid  # A folder that was made ready for them, or their home under `sudo -E`.
    return owner if owner != 0 and owner != _owner_of_new_files(place) else None


def require_own(settings: Settings, action: str) -> None:
    if (owner := other_owner(settings)) is not None:
        user = access.user_name(owner)
        raise UserError(
            f"{settings.state} is {user}'s state, and {action} as root would leave files there that {user} cannot use; "
            f"run this with `sudo -u {user}`, or give root its own --state"
        )


def _owner_of_new_files(folder: str) -> int:
    """Some mounts, such as CIFS and NFS with root_squash, show root's files as another user's."""
    import tempfile

    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            return os.fstat(file.fileno()).st_uid
    except OSError:
        return 0
