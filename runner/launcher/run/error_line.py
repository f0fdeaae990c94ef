"""Finds the line of stderr that says why a run failed, among colour codes and progress bars.

A progress bar redraws its line: each version of the line, up to a carriage return, is called a frame here.
"""

from __future__ import annotations

import os
import re

from runner.launcher.protocol import Program

_BACK_TO_START = re.compile(rb"\x1b\[[01]?G|\x08{2,}")
_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])|[\x07\x08\x0e\x0f]")
_WORD = re.compile(rb"[A-Za-z]{4,}")
_MISSING = re.compile(r"(?i)no such file|not found|not exist|can(?:not|'t) (?:open|find|access|stat)|ENOENT")


def without_old_frames(stderr: bytes) -> bytes:
    """Keeps the last few frames of each line, so that a long bar does not push the error out of what is kept."""
    if b"\r" not in stderr:
        return stderr
    return b"\n".join(b"\r".join(line.rsplit(b"\r", 6)[-6:]) for line in stderr.split(b"\n"))


def _lines(stderr: bytes) -> list[list[bytes]]:
    """The frames of each line, without escape codes. A blank frame only wipes the line, and is left out."""
    text = _ESCAPES.sub(b"", _BACK_TO_START.sub(b"\r", stderr))
    return [[frame for frame in line.split(b"\r") if frame.strip()] for line in text.split(b"\n")]


def plain_text(stderr: bytes) -> bytes:
    """Each line as it was last drawn."""
    return b"\n".join(frames[-1] if frames else b"" for frames in _lines(stderr))


def last_line(stderr: bytes) -> bytes:
    """The last line that is no progress bar. A line is a bar if its last frame has no word that the others lack."""
    for frames in reversed(_lines(stderr)):
        if len(frames) == 1 or (frames and set(_WORD.findall(frames[-1])) - set(_WORD.findall(b" ".join(frames[:-1])))):
            return frames[-1]
    return b""


def relative_path_hint(program: Program, message: str, stderr: bytes) -> str:
    """Advice for a run that missed a file which lies beside the script; empty for any other run."""
    if not program.script:
        return ""
    folder = os.path.dirname(program.script)
    lines = [message, *os.fsdecode(plain_text(stderr)).splitlines()[-20:]]
    for line in filter(_MISSING.search, lines):
        quoted = re.findall(r"""['"‘`]([^'"‘’`]+)['"’]""", line)
        for name in [*quoted, *line.split(": "), *re.split(r"""[\s:,;()'"]+""", line)][:100]:
            name = name.removeprefix(program.cwd.rstrip("/") + "/")  # Some programs report the absolute path.
            is_elsewhere = os.path.join(folder, name) != program.script and name.strip("./") and name[0] != "/"
            if is_elsewhere and os.path.exists(f"{folder}/{name}") and not os.path.exists(f"{program.cwd}/{name}"):
                return f"{name[:200]} is beside the script, which ran in {program.cwd[:200]}; add the tag `@cwd .`"
    return ""
