"""The import statements of the task's own code, as its frames show them."""

from __future__ import annotations

import sys

from .activity import IMPORT_SYSTEM
from .process_state import is_own

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType


def _opcodes(source: str) -> set[int]:
    """Their numbers differ between versions of Python, and `opcode` is slow to import."""
    return set(compile(source, "", "exec", dont_inherit=True).co_code[::2])


_EXTENDED_ARG = _opcodes("if a:" + "b;" * 130) - _opcodes("if a:b;b")  # A long jump needs one.
_IMPORT_NAME = _opcodes("import a") - _opcodes("a=0;b=None")
_IMPORTING = _opcodes("from a import b") - _opcodes("a=0;b=None;c")
_OF_IMPORT_STATEMENTS = _EXTENDED_ARG | _opcodes(
    '"text"\nimport a.b as c\nfrom d import e, f\nfrom g import *\nh = 1\n"text"'
)


def has_only_imported(frame: FrameType, start: int) -> bool:
    """Whether nothing but import statements lies between that place in its code and the current one."""
    return _OF_IMPORT_STATEMENTS.issuperset(frame.f_code.co_code[start : frame.f_lasti : 2])


def importer(load: FrameType) -> FrameType:
    """The frame that has asked for the module. What a package loads lazily for an import statement is that one's."""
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
        for opcode, byte in zip(rest[::2], rest[1::2]):
            argument |= byte
            if opcode in _IMPORT_NAME and (name := code.co_names[argument]) and _is_new_package(name):
                return name
            argument = argument << 8 if opcode in _EXTENDED_ARG else 0
        frame = frame.f_back
    return ""


def is_own_code(frame: FrameType) -> bool:
    """The bootstrap is not in sys.modules."""
    name = str(frame.f_globals.get("__name__"))
    return name == "__main__" or is_own(sys.modules.get(name)) or frame.f_code.co_filename.endswith("/_bootstrap.py")


def _is_new_package(name: str) -> bool:
    return name not in sys.modules and name.partition(".")[0] not in (
        *getattr(sys, "stdlib_module_names", ()),
        "runner",
    )
