"""Decides a run's status and message from what was seen of it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
from typing import NamedTuple

from runner.launcher.child.channel import encode
from runner.launcher.protocol import Program
from runner.launcher.run.error_line import last_line, plain_text
from runner.launcher.run.mask import Mask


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
    return " ".join(mask.text(plain_text(mask.apply(text, last=True)[0])).split())[:1000]


def timeout_message(program: Program) -> str:
    return f"timed out after {(program.timeout or 0) / 1000:g}s"
