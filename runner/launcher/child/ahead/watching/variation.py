"""Whether the task's code can go another way once it has read the clock, a random number or its process id.

Most scripts only note the time, or name a log after it. Code with no branch does the same whatever the value was,
unless it uses the value to choose a file to read, or a setting.
"""

from __future__ import annotations

from ..process_state import Setting, Settings
from .activity import Act
from .statements import has_branch, is_own_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType

VARYING_VALUES = frozenset((Act.CLOCK, Act.RANDOM, Act.PID, Act.NATIVE))  # Native code may read any of them.


class Variation:
    def __init__(self, frame: FrameType, files_read: int) -> None:
        """That frame is reading the first such value. The task's code has read so many files since the last step."""
        self._settings: Settings | None = Settings()
        self._files_read = files_read
        self._may_matter = False
        # For each call of the task's code since, where in its code to begin. A frame would keep its variables alive.
        self._starts = {_key(each): max(each.f_lasti, 0) for each in _own_frames(frame)}

    def note_call(self, frame: FrameType) -> None:
        if is_own_code(frame):
            self._may_matter |= _key(frame) in self._starts and has_branch(frame.f_code, 0, None)
            self._starts[_key(frame)] = 0

    def may_matter(self, load: FrameType, before: Settings, after: Settings, files_read: int) -> bool:
        """Ask before each step that follows code of the task's, with what that code has changed and read."""
        changes = after.changes(self._settings or before) - {Setting.WARNINGS}
        places = {_key(frame): frame.f_lasti for frame in _own_frames(load)}
        self._may_matter |= (
            files_read > self._files_read
            or any(not name.startswith("logger ") for name in changes)
            or any(has_branch(key[1], start, places.get(key)) for key, start in self._starts.items())
        )
        self._settings, self._files_read = None, 0
        return self._may_matter


def _key(frame: FrameType) -> tuple[int, CodeType]:
    return id(frame), frame.f_code


def _own_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        if is_own_code(frame):
            yield frame
        frame = frame.f_back
