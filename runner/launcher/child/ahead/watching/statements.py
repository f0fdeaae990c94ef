"""The imports and branches in the task's own code, as its frames show them."""

from __future__ import annotations

import opcode
import sys

from ..process_state import is_own
from .activity import IMPORT_SYSTEM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

_IMPORT_NAME = opcode.opmap["IMPORT_NAME"]
_IMPORTING = _IMPORT_NAME, opcode.opmap["IMPORT_FROM"]
_IMPORT_STATEMENTS = '"text"\nimport a.b as c\nfrom d import e, f\nfrom g import *\nh = 1\n"text"'
_OF_IMPORT_STATEMENTS = {*compile(_IMPORT_STATEMENTS, "", "exec", dont_inherit=True).co_code[::2], opcode.EXTENDED_ARG}
_STANDARD = {*getattr(sys, "stdlib_module_names", ()), "runner"}
_JUMPS = {*opcode.hasjrel, *opcode.hasjabs}


def has_branch(code: CodeType, start: int, end: int | None) -> bool:
    return not _JUMPS.isdisjoint(code.co_code[start:end:2])


def has_only_imported(frame: FrameType, start: int) -> bool:
    """Whether nothing but import statements lies between that place in its code and the current one."""
    return _OF_IMPORT_STATEMENTS.issuperset(frame.f_code.co_code[start : frame.f_lasti : 2])


def importer(load: FrameType) -> FrameType:
    """The frame that has asked for the module. For a package's lazy attribute, that of the import statement."""
    frames = [load]
    while not is_own_code(frames[-1]) and frames[-1].f_back:
        frames.append(frames[-1].f_back)
    if frames[-1].f_code.co_code[frames[-1].f_lasti] in _IMPORTING:
        return frames[-1]
    return next(frame for frame in frames if frame.f_globals.get("__name__") not in (*IMPORT_SYSTEM, "importlib"))


def next_import(frame: FrameType | None) -> str:
    """The first module outside the standard library that the functions under way have yet to import; empty if none."""
    while frame:
        code, argument = frame.f_code, 0
        rest = code.co_code[max(frame.f_lasti, 0) + 2 :] if is_own_code(frame) else b""
        for operation, byte in zip(rest[::2], rest[1::2]):
            argument |= byte
            if operation == _IMPORT_NAME and (name := code.co_names[argument]) and _is_new_package(name):
                return name
            argument = argument << 8 if operation == opcode.EXTENDED_ARG else 0
        frame = frame.f_back
    return ""


def is_own_code(frame: FrameType) -> bool:
    """The bootstrap is not in sys.modules."""
    name = str(frame.f_globals.get("__name__"))
    return name == "__main__" or is_own(sys.modules.get(name)) or frame.f_code.co_filename.endswith("/_bootstrap.py")


def _is_new_package(name: str) -> bool:
    return name not in sys.modules and name.partition(".")[0] not in _STANDARD
