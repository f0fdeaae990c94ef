"""The files that a watched run reads."""

from __future__ import annotations

import os
import sys

from ...channel import Channel
from ...imports import RunnerFinder
from ...inputs import Aspect, InputRecorder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


class Files(InputRecorder):
    """Hands out what was read, one stretch of code at a time."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self.is_recording = False
        self.has_read_relative_path = False

    def _watch_tls(self) -> None:
        """That would add a frame to tracebacks, and OpenSSL reads its files when the run asks it to."""

    def note(self, aspect: str, name: Any) -> None:
        if aspect != Aspect.IDENTITY and not _is_called_by("logging"):  # It looks at its own files, to rotate them.
            self.has_read_relative_path |= isinstance(name, (str, os.PathLike)) and not os.path.isabs(name)
            super().note(aspect, name)

    def count(self) -> int:
        return len(self._seen)

    def take(self) -> dict[tuple[str, str], str]:
        seen, self._seen = self._seen, {}
        launchers_folder = os.path.dirname(RunnerFinder.lib)  # Each launcher has another.
        return {key: value for key, value in seen.items() if not key[1].startswith(launchers_folder)}

    def volatile(self, read: dict[tuple[str, str], str], known: set[str]) -> list[str]:
        """Those of the files that are likely to differ in the next run."""
        rewritten = self._maybe_read | {
            path for aspect, path in read if aspect == Aspect.CONTENT and path in self._written
        }
        self._maybe_read = set()
        return sorted(filter(None, rewritten - self._moved | known.intersection(path for _, path in read)))

    def report_searches(self) -> None:
        self._report_searches()
        self._searches.clear()


def _is_called_by(package: str) -> bool:
    frame: FrameType | None = sys._getframe(2)
    for _ in range(5):
        if frame and str(frame.f_globals.get("__name__")).partition(".")[0] == package:
            return True
        frame = frame and frame.f_back
    return False
