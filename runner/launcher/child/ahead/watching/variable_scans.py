"""Tells an import that looks for its own variables by their prefix, as tqdm does, from one that reads them all."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

_SAMPLE = "TASK_NAME"  # Every run has it, so what a loop does with this variable shows what it does with the others.


class VariableScans:
    """A loop over `os.environ` searches by prefix if it tests the sample's name with `startswith`, and drops it."""

    def __init__(self) -> None:
        self.prefixes: set[str] = set()
        self._has_read_all = False
        self.is_open = False  # A loop has begun, and has not tested the sample yet.
        self._given: list[str] = []  # The sample's name and value, as the very objects that each loop was given.

    def begin(self) -> None:
        self._has_read_all |= self.is_open
        self.is_open = True

    def note_startswith(self, frame: FrameType, text: object) -> None:
        """A profile function is not shown the argument, so each text in capitals that the code can reach counts."""
        if type(text) is not str or text != _SAMPLE:
            return
        code, own = frame.f_code, list(frame.f_locals.values())
        value = os.fsdecode(os.environ._data[_SAMPLE.encode()])  # type: ignore[attr-defined]
        given = [text, *(item for item in own if type(item) is str and item == value)]
        reachable = [*code.co_consts, *own, *map(frame.f_globals.get, code.co_names)]
        items = [item for each in reachable for item in (each if type(each) is tuple else [each])]
        if prefixes := {item for item in items if type(item) is str and item.isupper() and item not in given}:
            self.prefixes |= prefixes
            self._given += given
            self.is_open = False

    def has_read_all(self) -> bool:
        """Ask once the import has ended."""
        counts = [sys.getrefcount(item) for item in [*self._given, object()]]
        unheld = counts.pop() + 1  # Our own list holds each of the others.
        return self._has_read_all or self.is_open or any(count > unheld for count in counts)
