"""The user that a task runs as, and which files that user can read."""

import os
import pwd
from functools import lru_cache

from runner.model.errors import UserError
from runner.model.file_signature import Signature, signature


def account_for(user: str) -> pwd.struct_passwd:
    """The runner's own account if `user` is empty. Raises UserError if the runner cannot become that user."""
    if not user:
        return _own_account(os.geteuid())
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise UserError(f"there is no user {user} on this host; create it, or name another") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise UserError(f"only root can run it as {user}; run scriptrunner as root, or as that user")
    return account


@lru_cache
def _own_account(uid: int) -> pwd.struct_passwd:
    try:
        return pwd.getpwuid(uid)
    except KeyError:  # Containers often run under an id that has no name.
        return pwd.struct_passwd((str(uid), "", uid, os.getegid(), "", "/", "/bin/sh"))


def can_read(account: pwd.struct_passwd, path: str) -> bool:
    """Needs root. The file is opened as that user, so groups, ACLs and the folders on the way all count."""
    groups = tuple(os.getgrouplist(account.pw_name, account.pw_gid))
    return _opens(account.pw_uid, account.pw_gid, groups, path, tuple(_steps(path, {}).values()))


@lru_cache(maxsize=256)
def _opens(uid: int, gid: int, groups: tuple[int, ...], path: str, _cache_key: tuple[Signature, ...]) -> bool:
    import subprocess

    command = ["/bin/sh", "-c", ': < "$0"', path]
    done = subprocess.run(command, user=uid, group=gid, extra_groups=groups, cwd="/", env={}, capture_output=True)
    return done.returncode == 0


def _steps(path: str, seen: dict[str, Signature]) -> dict[str, Signature]:
    """The signature of each file, folder and symlink that is passed on the way to `path`."""
    while path not in seen:
        folder = os.path.dirname(path)
        try:
            seen[path] = signature(os.lstat(path))
        except OSError:
            seen[path] = ()
        if os.path.islink(path):
            _steps(os.path.join(os.path.realpath(folder), os.readlink(path)), seen)
        path = folder
    return seen
