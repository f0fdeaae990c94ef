"""Shell scripts: sourcing _bootstrap.sh, and noticing a script that is overwritten while its shell reads it."""

from __future__ import annotations

import os
import re
from binascii import crc32
from collections.abc import Sequence

from runner.launcher.child.channel import CHANNEL, Record

SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "busybox", "csh", "tcsh"}


def quote(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"


class ScriptFile:
    """The file that a run's shell is reading. A shell reads as it goes, so `cp new.sh old.sh` derails it.

    The file is held open, so that renaming, replacing or deleting it, which do no harm, are not taken for a change.
    """

    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            self._content = self._checksum()
        except OSError:
            self.close()
            raise

    def _checksum(self) -> tuple[int, int]:
        size = checksum = 0
        while data := os.pread(self._fd, 1 << 16, size):
            size, checksum = size + len(data), crc32(data, checksum)
        return size, checksum

    def was_overwritten(self) -> bool:
        try:
            return self._checksum() != self._content
        except OSError:  # On NFS, a file that another host replaced cannot be read any more.
            return False

    def close(self) -> None:
        os.close(self._fd)


def after_hook(
    hook: str, argv: Sequence[str], env: dict[str, str], secrets: Sequence[str], *, keep_channel: bool
) -> list[str]:
    """A command that sources the hook and then becomes `argv`, with `env` added."""
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    names = [name for name in secrets if re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name)]
    # The launcher is told the variables, so that it can mask the secret ones. A @secret need not be exported.
    report = "".join(f"printf '{name}=%s\\0' \"${{{name}-}}\"; " for name in names)
    report = f"{{ {report}/usr/bin/env -0; }} >&{CHANNEL}"
    failure = _record(Record.ERROR, '"$0 ended with status $status, so the script did not start"')
    lines = [
        f"trap {quote(f'{{ status=$?; set +ex; }} 2>/dev/null; {report}; {failure}')} EXIT",
        *(_NOTE_HOW_IT_ENDS if shell == "/bin/bash" else ()),
        f". {quote(hook)}",
        "{ set -- $?; set +ex; } 2>/dev/null",
        f'[ "$1" = 0 ] || {{ {_ended_in_a_condition(shell)}; }} || exit "$1"',
        report,
        *(() if keep_channel else (_record(Record.HOOKS_DONE, "''"), f"exec {CHANNEL}>&-")),
        "trap - EXIT",
        "exec " + " ".join(map(quote, ["/usr/bin/env", *map("=".join, env.items()), *argv] if env else argv)),
    ]
    # On one line, so that the shell has read it all before the hook can define aliases.
    return [shell, "-c", "; ".join(lines), hook]


# bash runs its ERR trap for each command that would stop `set -e`, which `[ -f x ] && . x` does not. The trap leaves a
# word in `$_`, and the word is still there when the hook returns only if that command was its last.
_NOTE_HOW_IT_ENDS = (
    "trap '{ : scriptrunner-failed; } 2>/dev/null' ERR",
    "trap '{ [[ ${BASH_SOURCE-} ]] || { _last_word=$_; set +e; }; } 2>/dev/null' RETURN",
)


def _ended_in_a_condition(shell: str) -> str:
    """A test that the hook's status came from no failed command, no `return 1` and no syntax error."""
    return (
        '[ "${_last_word-}" != scriptrunner-failed ] '
        '&& ! PATH=/usr/bin:/bin grep -Eq "^[^#]*return +[1-9$]" "$0" '
        f'&& {shell} {"-O extglob " * shell.endswith("bash")}-n "$0" 2>/dev/null'
    )


def _record(kind: str, word: str) -> str:
    return f"printf '{kind}=%s\\0' {word} >&{CHANNEL}"
