"""A runner that is root refuses files that other users can write, since they could then run anything as root."""

import os
import stat

from runner.config.files import inside, shown, status_of


def distrust_reason(path: str, status: os.stat_result) -> str:
    """Why root must not trust this one file or folder, or nothing."""
    if os.geteuid() != 0:
        return ""
    if status.st_uid != 0:
        cause, fix = f"belongs to user {status.st_uid}", f"run as that user, or `chown -h root {shown(path)}`"
    elif status.st_mode & 0o022 and not stat.S_ISLNK(status.st_mode) and not _is_protected(path, status):
        cause, fix = "can be written by other users", f"run `chmod go-w {shown(path)}`"
    else:
        return ""
    return f"refused as root, because {shown(path)} {cause}; {fix}"


def path_distrust_reason(root: str, path: str) -> str:
    """The same for a file, the folders from the task folder down to it, and wherever its symlinks lead."""
    if os.geteuid() != 0:
        return ""
    steps = _steps_up(path, root)
    if not inside(path, root) or any(map(os.path.islink, steps)):  # Otherwise realpath, which is slow, adds no step.
        real_root = os.path.realpath(root)
        steps = [step for start in (path, os.path.realpath(path)) for step in _steps_up(start, root)]
        steps = [step for step in steps if not inside(real_root, step)]
    for step in dict.fromkeys([root, *steps]):
        if status := status_of(step):
            reason = distrust_reason(step, status) or (step != root and distrust_reason(step, os.lstat(step)))
            if reason:
                return reason
    return ""


def _steps_up(path: str, root: str) -> list[str]:
    """The path and the folders above it, as far as they do not contain `root`."""
    steps = []
    while not inside(root, path):
        steps.append(path)
        path = os.path.dirname(path)
    return steps


def _is_protected(path: str, status: os.stat_result) -> bool:
    """A sticky folder protects root's files. Kubernetes mounts a ConfigMap with mode 777, but read-only."""
    if not stat.S_ISDIR(status.st_mode):
        return False
    return bool(status.st_mode & stat.S_ISVTX or os.statvfs(path).f_flag & os.ST_RDONLY)
