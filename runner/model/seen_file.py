"""The files that `@onFile` has taken, and how to tell a new file from one of those."""

from collections.abc import Collection
from typing import NamedTuple

FILE_KEY = "file"  # The key of a file's path in its job's payload.


class FileVersion(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int  # The ctime. Unlike the mtime, no copying tool can preserve it.
    identity: str  # Its inode and, where the system has one, its time of birth. Inodes are reused at once.
    device: int  # It may differ after a reboot, so it is no part of the identity.

    @property
    def stamp(self) -> tuple[int, int, int]:
        """The same for as long as nobody touches the file. Some mounts give it another inode each time."""
        return self.size, self.modified_ns, self.changed_ns

    def has_content_of(self, other: "FileVersion") -> bool:
        """Whether at most its owner, mode or links differ."""
        return (self.size, self.modified_ns, self.identity) == (other.size, other.modified_ns, other.identity)


class SeenFile(NamedTuple):
    """What one host last saw under one path."""

    key: str  # A hash of the path, which may be long and need not be UTF-8.
    host: str
    version: FileVersion
    job: int
    gone_at: int = 0  # When the host found it missing. It may have been removed, or its mount may be away.


def already_taken(found: FileVersion, seen: Collection[SeenFile]) -> SeenFile | None:
    """Among the records of its path, the one that shows that the file has had its job."""
    if untouched := [each for each in seen if each.version.stamp == found.stamp]:
        return untouched[0]
    alike = [each for each in seen if each.version.has_content_of(found)]
    was_moved_back = any(each.gone_at for each in alike)
    return alike[0] if alike and not was_moved_back else None
