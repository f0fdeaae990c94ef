"""Who can use a state folder, and what to say to a user who cannot."""

import os
import pwd

from runner.model.errors import StoreUnavailable


class StateDenied(StoreUnavailable):
    """This user may not use the state. Unlike a full disk or a locked database, this does not pass with time."""


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"#{uid}"  # As `sudo -u` takes it.


def explained(error: OSError, path: str) -> StoreUnavailable:
    """The error for a path in a state folder. If a folder above it is what shuts this user out, that one is named."""
    path = os.fsdecode(error.filename or path)
    other_state = "or name another folder with --state"
    if not isinstance(error, PermissionError):
        return StoreUnavailable(f"{path}: {error.strerror}; make it usable, {other_state}")
    barrier = nearest_visible(path)
    owner, me = os.stat(barrier).st_uid, os.geteuid()
    if owner == me:
        fix = f"run `chmod u+rwX {barrier}`"
    else:
        fix = f"{barrier} belongs to {user_name(owner)}: run this as that user, give {user_name(me)} access to it"
    return StateDenied(f"{path}: {error.strerror}; {fix}, {other_state}")


def nearest_visible(path: str) -> str:
    """The path itself, or else the nearest folder above it that exists and that this user can reach."""
    path = os.path.realpath(path)
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


def status(path: str) -> os.stat_result | None:
    """None only if nothing is there. `os.path.exists` would also return False for a path that is denied."""
    try:
        return os.stat(path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise explained(error, path) from None


def require(path: str, mode: int) -> None:
    """Raise if the path exists and is denied to this user. It opens no file: closing it would drop SQLite's locks."""
    # Asked twice, since another process may create the file between the calls.
    if not os.access(path, mode, effective_ids=True) and status(path) and not os.access(path, mode, effective_ids=True):
        raise explained(PermissionError(0, "Permission denied"), path)
