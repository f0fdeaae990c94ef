"""Shell scripts: sourcing _bootstrap.sh, and noticing a script that is overwritten while its shell reads it."""

from __future__ import annotations

import os
import re
from binascii import crc32
from collections.abc import Sequence
from shlex import quote

from runner.launcher.child.channel import CHANNEL, Record

SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "busybox", "csh", "tcsh"}
_MAX_CHECKSUM_BYTES = 2_000_000  # Past this, as in a script with an archive appended, only the size is compared.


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
        size = os.fstat(self._fd).st_size
        return size, crc32(os.pread(self._fd, min(size, _MAX_CHECKSUM_BYTES), 0))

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
        *(_TRACK_FAILURES if shell == "/bin/bash" else ()),
        f". {quote(hook)}",
        f"{{ set -- $?; set +ex{'ET' * shell.endswith('bash')}; }} 2>/dev/null",
        f'[ "$1" = 0 ] || {{ {_ended_in_a_condition(shell)}; }} || exit "$1"',
        report,
        *(() if keep_channel else (_record(Record.HOOKS_DONE, "''"), f"exec {CHANNEL}>&-")),
        "trap - EXIT",
        "exec " + " ".join(map(quote, ["/usr/bin/env", *map("=".join, env.items()), *argv] if env else argv)),
    ]
    # On one line, so that the shell has read it all before the hook can define aliases.
    return [shell, "-c", "; ".join(lines), hook]


_HAS_FAILING_RETURN = 'PATH=/usr/bin:/bin grep -Eqs "^[^#]*return +[1-9$]"'
# bash runs its ERR trap for each command that would stop `set -e`, which `[ -f x ] && . x` does not. The trap leaves a
# marker in `$_`, which is still there when a file or function returns only if that command was its last.
# A call of a file or function that ends in a false condition also runs the ERR trap. The RETURN trap runs just before,
# and names that call in `_excused`, so that it leaves no marker.
_ON_ERR = (
    '[[ $BASH_COMMAND = "${_excused-}" ]] '
    f'&& ! {{ [[ -f $_ ]] && {_HAS_FAILING_RETURN} -- "$_"; }} || : scriptrunner-failed'
)
_ON_RETURN = (
    "_last_status=$? _last_word=$_ _excused=; [[ ${BASH_SOURCE-} ]] || set +e; "
    '[[ $_last_status != 1 || $_last_word = scriptrunner-failed || $BASH_COMMAND = "return "* ]] '
    "|| _excused=$BASH_COMMAND"
)
_TRACK_FAILURES = (
    f"trap {quote(f'{{ {_ON_ERR}; }} 2>/dev/null')} ERR",
    f"trap {quote(f'{{ {_ON_RETURN}; }} 2>/dev/null')} RETURN",
    '[[ $(<"$0") = *trap* ]] || set -ET',  # Functions inherit the traps, unless that would change the hook's own.
)


def _ended_in_a_condition(shell: str) -> str:
    """A test that the hook's status came from no failed command, no `return 1` and no syntax error."""
    return (
        f'[ "${{_last_word-}}" != scriptrunner-failed ] && ! {_HAS_FAILING_RETURN} "$0" '
        f'&& {shell} {"-O extglob " * shell.endswith("bash")}-n "$0" 2>/dev/null'
    )


def _record(kind: str, word: str) -> str:
    return f"printf '{kind}=%s\\0' {word} >&{CHANNEL}"
