"""Shell scripts: sourcing _bootstrap.sh, and keeping a script's text as it was when its run started.

A shell reads its script as it goes, so `cp new.sh old.sh` derails it. Where the shell can be made to show the script
its usual `$0`, it reads a private copy. Any other script runs as under cron, and is checked for changes afterwards.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence

from .inside.channel import CHANNEL, COPY_FD
from .inside.unnamed import unnamed_file
from .spawn import Setting, Spawner
from .stamps import stamp

SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "busybox", "csh", "tcsh"}
COPY = f"/dev/fd//{COPY_FD}"  # The odd spelling tells it apart in the shell's error messages.
_CLOSE = f"exec {COPY_FD}<&-; "
# BASH_SOURCE can be written only if it came from the environment. As an array, bash keeps it up from there.
_PREFIX = {"bash": _CLOSE + 'BASH_ARGV0=$1; unset BASH_SOURCE; BASH_SOURCE=("$1"); shift; : "$0"; ', "dash": _CLOSE}
_PROBE = {
    "bash": b'\nf() { [[ "$0 $* ${BASH_SOURCE[*]}" == "/s a /s /s" ]]; }; f "$@"',
    "dash": b'[ "$0 $*" = "/s a" ]',
}
# It goes on only if it was given its run's variables, of which TASK_REPORT is the last.
GATE = f'unset TASK_REPORT; . /dev/fd/{CHANNEL}; exec {CHANNEL}<&-; [ "${{TASK_REPORT-}}" ] || exit; '.encode()
_LARGEST = 4_000_000
_probed: dict[tuple[int, ...], bool] = {}


def quote(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"


def past_gate(variables: Mapping[str, str]) -> bytes:
    """What a shell that waits at GATE is given, to be as if it had started now."""
    names = sorted(variables, key=lambda name: name == "TASK_REPORT")
    exports = " ".join(f"{name}={quote(variables[name])}" for name in names)
    return os.fsencode(f'[ -z "${{BASH-}}" ] || SECONDS=0; export {exports}\n')


def from_copy(
    spawner: Spawner, path: str, interpreter: Sequence[str], script: str
) -> tuple[list[str], dict[str, str], bytes] | None:
    """The start of argv, the variables to add and the text for COPY_FD; None if this script cannot run from a copy."""
    kind = os.path.basename(os.path.realpath(path))
    if sys.platform != "linux" or kind not in _PREFIX or not all(re.fullmatch("-[eu]+", f) for f in interpreter[1:]):
        return None
    with open(script, "rb") as file:
        text = file.read(_LARGEST)
    # A script that finds its other copies by their command line must have the usual one.
    if len(text) == _LARGEST or b"\0" in text or re.search(rb"\b(pgrep|pidof|ps)\b", text):
        return None
    if kind == "bash" and not text.startswith((b"#", b"set ", b"\n")):  # The first line is parsed with our prefix.
        return None
    if stamp(path) not in _probed:
        argv, env, probe = _arrange(kind, [path], "/s", _PROBE[kind])
        fd = unnamed_file(probe)
        try:
            pid = spawner.spawn([*argv, "a"], env, Setting("/"), {2: spawner.null, COPY_FD: fd})
        finally:
            os.close(fd)
        _probed[stamp(path)] = os.waitpid(pid, 0)[1] == 0
    return _arrange(kind, interpreter, script, text) if _probed[stamp(path)] else None


def _arrange(kind: str, shell: Sequence[str], script: str, text: bytes) -> tuple[list[str], dict[str, str], bytes]:
    text = _PREFIX[kind].encode() + text
    if kind == "bash":
        return [*shell, COPY, script], {"BASH_SOURCE": script}, text
    return [*shell, "-c", f". {COPY}", script], {}, text


def hide_copy(stderr: bytes, script: str) -> bytes:
    return stderr.replace(f": {COPY}: ".encode(), b": ").replace(COPY.encode(), os.fsencode(script))


def after_hook(
    hook: str, argv: Sequence[str], env: dict[str, str], secrets: Sequence[str], *, keep_channel: bool
) -> list[str]:
    """A command that sources the hook and then becomes `argv`, with `env` added."""
    names = [name for name in secrets if re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name)]
    tell = "".join(f"printf 's%s\\0' \"${{{name}-}}\" >&{CHANNEL}; " for name in names)
    failed = f"{tell}printf 'e%s\\0' \"$0 ended with status $status, so the script did not start\" >&{CHANNEL}"
    lines = [
        f"trap {quote('{ status=$?; set +x; } 2>/dev/null; ' + failed)} EXIT",
        f". {quote(hook)}",
        '{ set -- $?; set +x; } 2>/dev/null; [ "$1" = 0 ] || exit "$1"',
        tell + ("" if keep_channel else f"printf 'g\\0' >&{CHANNEL}; exec {CHANNEL}>&-; ") + "trap - EXIT",
        # Through env, since a shell cannot export BASH_SOURCE.
        "exec " + " ".join(map(quote, ["/usr/bin/env", *map("=".join, env.items()), *argv] if env else argv)),
    ]
    # On one line, so that the shell has read it all before the hook can define aliases.
    return ["/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh", "-c", "; ".join(lines), hook]
