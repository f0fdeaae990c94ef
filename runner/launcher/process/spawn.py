"""Starting a process: in its own session, with the descriptors, user and limits that it should have, and no others."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import errno
import fcntl
import os
import resource
import select
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from runner.launcher.protocol import Account
from runner.launcher.wire import wait_for

_SIGNALS = tuple(_signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP})
_SHORTAGES = {errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EDQUOT, errno.ETOOMANYREFS}
_WANTED_FILE_LIMIT = 10_000
_EXEC_TIMEOUT_S = 2  # The longest that the launcher waits to learn whether a forked child reached exec.


class CannotStart(Exception):
    """The run fails with this message, and with the exit code that a shell would give."""

    def __init__(self, message: str, code: int = 126) -> None:
        super().__init__(message)
        self.code = code


class Setting(NamedTuple):
    """What a process starts in, besides its environment."""

    cwd: str
    account: Account | None = None  # None: our own.
    nice: int | None = None


def find_program(name: str, env: Mapping[str, str], cwd: str) -> str:
    if "/" in name:
        return os.path.join(cwd, name)
    for folder in env.get("PATH", os.defpath).split(":"):
        path = os.path.join(cwd, folder, name)
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise CannotStart(f"{name} is not on the run's PATH; install it, or name it in full in @interpreter", 127)


def may_execute(path: str, setting: Setting) -> bool:
    if not os.access(path, os.X_OK):  # Also false on a file system that is mounted noexec.
        return False
    if not (account := setting.account):
        return True
    status = os.stat(path)
    bit = 0o100 if status.st_uid == account.uid else 0o010 if status.st_gid in account.groups else 0o001
    return bool(status.st_mode & bit)


class Spawner:
    """Create it before opening other files, because it reserves low descriptor numbers."""

    def __init__(self) -> None:
        self.null = os.open(os.devnull, os.O_RDONLY)
        # A child's descriptors are copied to these slots, and from there to their targets. The slots lie above every
        # target, so that no copy overwrites another, and below any limit on open files.
        self._slots = [fcntl.fcntl(self.null, fcntl.F_DUPFD_CLOEXEC, 10) for _ in range(6)]
        # The launcher raises its own limit, as it holds three descriptors for each process. Runs get the original.
        self._given = self._raised = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _WANTED_FILE_LIMIT:
            with suppress(ValueError, OSError):
                wanted = (min(hard, _WANTED_FILE_LIMIT) if hard >= 0 else _WANTED_FILE_LIMIT, hard)
                resource.setrlimit(resource.RLIMIT_NOFILE, wanted)
                self._raised = wanted

    def spawn(self, argv: Sequence[str], env: Mapping[str, str], setting: Setting, fds: Mapping[int, int]) -> int:
        """`fds` maps the child's descriptors to ours. A shortage is an OSError; any other failure is CannotStart."""
        path = find_program(argv[0], env, setting.cwd)
        moves = list(zip(self._slots, fds))
        try:
            for slot, target in moves:
                os.dup2(fds[target], slot, inheritable=False)
            if setting == Setting(setting.cwd):  # posix_spawn is quicker than a fork, but sets no user or priority.
                with suppress(NotImplementedError):  # A Python that was built for an old C library has no `setsid`.
                    return self._posix_spawn(path, argv, env, setting.cwd, moves)
            return self._fork(path, argv, env, setting, moves)
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in _SHORTAGES:
                raise
            raise _explain(path, error) from None
        finally:
            for slot, _ in moves:
                os.dup2(self.null, slot, inheritable=False)

    def _posix_spawn(
        self, path: str, argv: Sequence[str], env: Mapping[str, str], cwd: str, moves: list[tuple[int, int]]
    ) -> int:
        _attempt(f"cannot enter the working folder {cwd}", os.chdir, cwd)
        try:
            actions = [(os.POSIX_SPAWN_DUP2, slot, target) for slot, target in moves]
            self._limit_files(self._given)
            return os.posix_spawn(path, list(argv), env, file_actions=actions, setsid=True, setsigdef=_SIGNALS)
        finally:
            self._limit_files(self._raised)
            os.chdir("/")

    def _limit_files(self, limit: tuple[int, int]) -> None:
        if self._given != self._raised:
            resource.setrlimit(resource.RLIMIT_NOFILE, limit)

    def _fork(
        self, path: str, argv: Sequence[str], env: Mapping[str, str], setting: Setting, moves: list[tuple[int, int]]
    ) -> int:
        reader, writer = os.pipe()
        with open(reader, "rb", buffering=0) as failures:
            try:
                pid = os.fork()
                if pid == 0:
                    os.close(reader)
                    self._exec_in_child(path, argv, env, setting, moves, writer)
            finally:
                os.close(writer)
            # A child that fails after the timeout is an ordinary failed run, with the cause on its stderr.
            failure = failures.read(1 << 16) if wait_for(reader, select.POLLIN, _EXEC_TIMEOUT_S) else b""
        if not failure:
            return pid
        code, message = failure[0], os.fsdecode(failure[1:])  # The child is reaped on SIGCHLD, like any other.
        raise OSError(code, os.strerror(code)) if code in _SHORTAGES else CannotStart(message, code)

    def _exec_in_child(
        self,
        path: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        setting: Setting,
        moves: list[tuple[int, int]],
        failures: int,
    ) -> None:
        try:
            failures = os.dup2(failures, self._slots[-1], inheritable=False)
            os.setsid()
            _signal.set_wakeup_fd(-1)
            for number in _SIGNALS:
                _signal.signal(number, _signal.SIG_DFL)
            for slot, target in moves:
                os.dup2(slot, target)
            if setting.nice is not None:
                _attempt(f"@nice {setting.nice} needs root", os.setpriority, os.PRIO_PROCESS, 0, setting.nice)
            if account := setting.account:
                _attempt("cannot take the user's groups", os.setgroups, account.groups)
                _attempt("cannot take the user's group", os.setgid, account.gid)
                _attempt("cannot become the user", os.setuid, account.uid)
            _attempt(f"cannot enter the working folder {setting.cwd}", os.chdir, setting.cwd)
            self._limit_files(self._given)
            os.execve(path, list(argv), env)
        except BaseException as error:
            failure = error if isinstance(error, CannotStart) else _explain(path, error)
            code = error.errno if isinstance(error, OSError) and error.errno in _SHORTAGES else failure.code
            _signal.signal(_signal.SIGPIPE, _signal.SIG_IGN)
            try:
                os.write(failures, bytes([code or 0]) + os.fsencode(str(failure)))
            except BrokenPipeError:  # The launcher has stopped waiting.
                os.write(2, os.fsencode(f"{failure}\n"))
        finally:
            os._exit(126)


def _attempt(what: str, call: Callable[..., object], *args: object) -> None:
    try:
        call(*args)
    except OSError as error:
        raise CannotStart(f"{what}: {error.strerror}") from None


def _explain(path: str, error: BaseException) -> CannotStart:
    if not isinstance(error, OSError):
        return CannotStart(f"cannot start {path}: {error}; check its arguments and variables")
    if error.errno == errno.ENOENT:
        cause = "the interpreter that it names does not exist" if os.path.exists(path) else "it does not exist"
        return CannotStart(f"cannot start {path}: {cause}; install it, or correct the shebang or @interpreter", 127)
    fixes = {
        errno.ENOEXEC: "; give it a shebang",
        errno.E2BIG: "; shorten its arguments or variables",
        errno.ETXTBSY: "; close the program that has it open for writing",
    }
    return CannotStart(f"cannot start {path}: {error.strerror}{fixes.get(error.errno or 0, '')}")
