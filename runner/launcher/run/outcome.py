"""Decides a run's status and message from what was seen of it.

The message may be a line of stderr, among colour codes and progress bars. A progress bar redraws its line: each
version of the line, up to a carriage return, is called a frame here.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import re
from typing import NamedTuple

from runner.launcher.child.channel import encode
from runner.launcher.protocol import Program
from runner.launcher.run.mask import Mask

_BACK_TO_START = re.compile(rb"\x1b\[[01]?G|\x08{2,}")
_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~])|[\x07\x08\x0e\x0f]")
_WORD = re.compile(rb"[A-Za-z]{4,}")
_MISSING = re.compile(r"(?i)no such file|not found|not exist|can(?:not|'t) (?:open|find|access|stat)|ENOENT")


class Outcome(NamedTuple):
    status: str
    message: str = ""


class Evidence(NamedTuple):
    """What is known of a run that ended by itself."""

    code: int  # The exit code; if negative, the signal that ended it.
    skipped: bool = False  # The bootstrap's active() returned false.
    error: bytes = b""  # The exception of a hook or a Python script.
    report_problem: str = ""
    script_overwritten: bool = False
    process_exited: bool = True  # False where a persistent worker's process lives on.
    stderr: bytes = b""
    stderr_still_flowing: bool = False  # Through a slow logging pipe, for example. Its last line is yet to come.


_SUCCESS = Outcome("succeeded")


def judge(program: Program, seen: Evidence, mask: Mask) -> Outcome:
    if seen.skipped:
        return Outcome("skipped", one_line(encode(f"active() in {program.hooks.bootstrap_py} returned false"), mask))
    if seen.error:
        return Outcome("failed", one_line(seen.error, mask))
    if seen.script_overwritten:
        cause = "was overwritten while it ran, so its shell may have skipped or mixed up lines"
        return Outcome("failed", one_line(encode(f"{program.task} {cause}; replace it with mv or install"), mask))
    if seen.code == 0 and program.persistent and seen.process_exited:
        return Outcome("failed", "its process exited (exit code 0) before the run was done")
    if seen.code == 0:
        return Outcome("failed", seen.report_problem) if seen.report_problem else _SUCCESS
    how = (
        f"exit code {seen.code}" if seen.code > 0 else f"killed by signal {-seen.code}: {_signal.strsignal(-seen.code)}"
    )
    if seen.stderr_still_flowing:
        return Outcome("failed", f"{how}; its error output was still arriving, so see `scriptrunner logs`")
    said = one_line(last_line(seen.stderr), mask)[:900]
    return Outcome("failed", f"{said} ({how})" if said else how)


def one_line(text: bytes, mask: Mask) -> str:
    """Masked before and after escape codes are removed, since a secret may contain one or be split by one."""
    return " ".join(mask.text(plain_text(mask.whole(text))).split())[:1000]


def timeout_message(program: Program) -> str:
    return f"timed out after {(program.timeout or 0) / 1000:g}s"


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
