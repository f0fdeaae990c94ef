"""From a Program to the command that starts it. Nothing here runs anything of the user's."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence
from functools import cached_property, lru_cache

from runner.launcher.child.channel import MAX_TITLE_BYTES
from runner.launcher.process.spawn import CannotStart, Setting, find_program, may_execute
from runner.launcher.protocol import Program
from runner.launcher.shell import SHELLS
from runner.model.file_signature import Signature, content_part, signature_of

_PYTHON = re.compile(r"(python|pypy)(3(\.(9|\d\d)t?)?)?")
_FLAGS = re.compile(r"(-[bBdEIOPqRsSuv]*([WX]\0?[^\0]+)?\0)*")


def without_env(interpreter: Sequence[str]) -> tuple[str, ...]:
    """`/usr/bin/env python3` only searches the PATH, which we can do without starting it."""
    if len(interpreter) < 2 or os.path.basename(interpreter[0]) != "env":
        return tuple(interpreter)
    rest = list(interpreter[1:])
    if rest[0].startswith("-S") and not re.search(r"""["'\\$#]""", " ".join(rest)):
        rest = " ".join(rest)[2:].split()
    plain = rest and not rest[0].startswith("-") and not re.search(r"[=\s]", rest[0])
    return tuple(rest if plain else interpreter)


class Command:
    """How to start a Program. It is valid until the script or its bootstrap changes. May raise CannotStart."""

    def __init__(self, program: Program) -> None:
        self.program = program
        hooks = program.hooks
        self._script_folder = os.path.dirname(program.script)
        script_signature, self.bootstrap_signature, _ = self.signatures = self._read_signatures()
        # Whether the script is still the one whose header the engine read.
        self.matches_header = not program.signature or content_part(script_signature) == tuple(program.signature)
        self.setting = Setting(program.cwd, program.account, program.nice)
        self.interpreter = words = without_env(program.interpreter)
        name = os.path.basename(words[0]) if words else ""
        self.is_python = bool(
            program.script
            and _PYTHON.fullmatch(name)
            and _FLAGS.fullmatch("".join(f"{flag}\0" for flag in words[1:]))
            and not {"-", "--", "-W", "-X"}.intersection(words[-1:])
            and (program.persistent or _can_host(words[0], program))
        )
        if program.persistent and not self.is_python:
            raise CannotStart(f"a class task needs a plain call of Python 3.9 or later, not `{' '.join(words)}`")
        self.reads_as_it_goes = bool(program.script) and (name in SHELLS or not words and _names_shell(program.script))
        self.argv = [*words, *filter(None, [program.script]), *program.args]
        # The interpreter that runs our code inside the run's process; empty if none is needed.
        self.python = words if self.is_python else (program.python,) if hooks.bootstrap_py else ()
        self.preload = program.preload if self.is_python else ()
        # Whether code of the user's runs before the script, which may set variables.
        self.has_hooks = bool(hooks.bootstrap_sh or (self.python and (any(hooks) or self.preload)))
        self._is_isolated = any(re.match("-[a-zA-VYZ]*[IP]", flag) for flag in self.python[1:])
        self.folders: tuple[str, ...] = ()  # These go first on sys.path.
        if self.is_python and not self._is_isolated:
            self.folders = (os.path.dirname(os.path.realpath(program.script)),)

    def _read_signatures(self) -> tuple[Signature, Signature, Signature]:
        script, bootstrap = self.program.script, self.program.hooks.bootstrap_py
        # Two releases may share a script by a hard link. Then only its folder's inode shows that a symlink was swapped.
        folder = signature_of(self._script_folder)[:1] if script else ()
        return signature_of(script) if script else (), signature_of(bootstrap) if bootstrap else (), folder

    def is_current(self) -> bool:
        return self.signatures == self._read_signatures()

    @cached_property
    def is_executed_directly(self) -> bool:
        """Whether the kernel can start it by its #! line, as under cron. Its process then has the script's name."""
        program = self.program
        shebang = _shebang(program.script) if program.script else ()
        return bool(shebang) and shebang == tuple(program.interpreter) and may_execute(program.script, self.setting)

    def find_python(self) -> tuple[str, ...]:
        if self.program.hooks.bootstrap_sh:  # It may change the PATH.
            return self.python
        return (find_program(self.python[0], self.program.env, self.program.cwd), *self.python[1:])

    @cached_property
    def last_folders(self) -> tuple[str, ...]:
        """The folders that go last on sys.path, so that a task that is named like a module does not hide it."""
        hooks = self.program.hooks
        root = "" if self._is_isolated else self.program.root
        return tuple(dict.fromkeys(filter(None, [*map(os.path.dirname, (hooks.bootstrap_py, hooks.preload_py)), root])))

    @cached_property
    def process_name(self) -> str:
        """The name that the kernel would give a Python script's process under cron, if that is not Python's own."""
        is_named = self.is_python and self.is_executed_directly and self.interpreter == tuple(self.program.interpreter)
        return os.path.basename(self.program.script) if is_named else ""

    @cached_property
    def environment(self) -> frozenset[tuple[str, str]]:
        return frozenset(self.program.env.items())

    @cached_property
    def why_cold(self) -> str:
        program = self.program
        if not program.warm:
            return "it has @warm false"
        if sys.platform != "linux":
            return "warm starts need Linux"
        if not self.python:
            return f"`{' '.join(program.interpreter) or program.script}` is not a plain call of Python 3.9 or later"
        if program.hooks.bootstrap_sh:
            return f"{program.hooks.bootstrap_sh} may change anything before Python starts; use .env or _bootstrap.py"
        if len(os.fsencode(" ".join(self.argv))) > MAX_TITLE_BYTES:
            return f"its command line is longer than {MAX_TITLE_BYTES} bytes"
        return ""


def _can_host(python: str, program: Program) -> bool:
    """Whether child/ can run in it. That rules out an old Python, and a wrapper script, which might do anything."""
    try:
        path = find_program(python, program.env, program.cwd)
        return _is_modern_python(path, signature_of(path))
    except (OSError, ValueError, CannotStart):  # _bootstrap.sh may still put it on the PATH.
        return True


@lru_cache(64)
def _is_modern_python(path: str, _signature: Signature) -> bool:
    path = os.path.realpath(path)
    with open(path, "rb") as file:
        is_wrapper = file.read(2) == b"#!" and "/shims/" not in path  # pyenv's shims only exec Python.
    return not is_wrapper and not re.search(r"python(2|3\.[0-8])(\D|$)", os.path.basename(path))


def _shebang(script: str) -> tuple[str, ...]:
    """The interpreter and its one argument, as the kernel would read them; empty if it could not."""
    try:
        with open(script, "rb") as file:
            line = re.fullmatch(rb"#![ \t]*(\S+)(?:[ \t]+([^\r\n]*?))?[ \t]*\n", file.readline(128))
    except OSError:
        return ()
    return tuple(os.fsdecode(word) for word in line.groups() if word) if line else ()


def _names_shell(script: str) -> bool:
    return any(os.path.basename(word) in SHELLS for word in " ".join(_shebang(script)).split())
