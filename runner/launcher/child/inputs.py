"""The files that set-up code depends on. A process that outlives a run is replaced when one of them changes."""

from __future__ import annotations

import os
import stat
import sys

from . import hooks
from .channel import Channel, Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_stat, _listdir, _readlink = os.stat, os.listdir, os.readlink
_WRITING = os.O_WRONLY | os.O_RDWR
_WRITE_EVENTS = {"os.rename": 2, "os.remove": 1, "os.mkdir": 1, "os.rmdir": 1, "os.truncate": 1, "sqlite3.connect": 1}


class Aspect:
    """What was learnt from a path, and so what counts as a change to it."""

    CONTENT = "content"
    EXISTENCE = "existence"
    IDENTITY = "identity"  # Which folder it leads to.
    LISTING = "listing"
    TARGET = "target"  # Of a symbolic link.


def observe(aspect: str, path: str) -> str:
    """A text that changes when that aspect of the path does. Empty if there is no such path."""
    try:
        if aspect == Aspect.LISTING:
            return _digest("/".join(sorted(name for name in _listdir(path) if name != "__pycache__")))
        if aspect == Aspect.TARGET:
            return _digest(_readlink(path))
        found = _stat(path)
    except OSError:
        return ""
    if aspect == Aspect.IDENTITY:
        return f"{found.st_dev}:{found.st_ino}"
    if aspect == Aspect.CONTENT and stat.S_ISREG(found.st_mode):
        return f"{found.st_ino}:{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}"
    return str(stat.S_IFMT(found.st_mode))


def _digest(text: str) -> str:
    return str(int.from_bytes(os.fsencode(text), "big") % 0xFFFFFFFFFFFFFFC5)  # A prime. hashlib is slow to import.


def report_search_path(channel: Channel) -> None:
    """Say where imports come from. Installing a package changes the site folder that it goes to."""
    channel.say(Record.PROJECT_FILE, *(entry for entry in sys.path if entry.endswith("-packages")))
    user_site = getattr(sys.modules.get("site"), "USER_SITE", None)
    inputs = [(Aspect.IDENTITY, os.path.abspath(path)) for path in (*sys.path, user_site) if isinstance(path, str)]
    inputs.append((Aspect.CONTENT, f"{sys.prefix}/pyvenv.cfg"))
    channel.say(Record.INPUT, *(f"{aspect} {observe(aspect, path)} {path}" for aspect, path in inputs))


class _Probe:
    """Stands in for a function of `os` that raises no audit event. Unlike a function, it never becomes a method."""

    def __init__(self, function: Callable[..., Any], aspect: str, recorder: InputRecorder) -> None:
        self.__wrapped__, self.__name__, self._aspect, self._recorder = function, function.__name__, aspect, recorder
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if function in supported:
                supported.add(self)

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self._recorder.is_recording and args and options.get("dir_fd") is None:
            self._recorder.note(self._aspect, args[0])
        return self.__wrapped__(*args, **options)


class InputRecorder:
    """Records what is read, listed or looked for until `stop`, but for what the process itself writes."""

    def __init__(self, channel: Channel) -> None:
        self.is_recording = True
        self._channel = channel
        self._pid = os.getpid()
        self._seen: dict[tuple[str, str], str] = {}
        self._written: set[str] = set()
        self._reported: set[str] = set()
        self._searches: set[tuple[str, str]] = set()  # A module's name, and the folder of its package if it has one.
        aspects = {**dict.fromkeys(("stat", "lstat", "access"), Aspect.EXISTENCE), "readlink": Aspect.TARGET}
        self._probes = {name: _Probe(getattr(os, name), aspect, self) for name, aspect in aspects.items()}
        vars(os).update(self._probes)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._on_event)
        self._watch_tls()

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        self._searches.update((name, folder) for folder in path or [""])
        if name != "ssl" or not (spec := hooks.find_on_path(name)):
            return None

        def exec_module(module: Any) -> None:
            del spec.loader.exec_module
            spec.loader.exec_module(module)
            self._watch_tls()

        spec.loader.exec_module = exec_module
        return spec

    def _watch_tls(self) -> None:
        """OpenSSL opens keys and certificates itself, with no audit event."""
        if context := getattr(sys.modules.get("ssl"), "SSLContext", None):
            for name in ("load_cert_chain", "load_verify_locations"):
                setattr(context, name, self._noting_files(getattr(context, name)))

    def _noting_files(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def load(context: object, *args: Any, **options: Any) -> Any:
            for name in (*args[:2], *map(options.get, ("certfile", "keyfile", "cafile"))) if self.is_recording else ():
                self.note(Aspect.CONTENT, name)
            return method(context, *args, **options)

        return load

    def note(self, aspect: str, name: Any) -> None:
        path = _absolute(name)
        if path and (aspect, path) not in self._seen and not hooks.is_installed(path):
            self._seen[aspect, path] = ""  # First, since observing raises events too.
            self._seen[aspect, path] = observe(aspect, path)

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & _WRITING:
                self._note_write(args[0])
            elif self.is_recording and not _is_import():
                self.note(Aspect.CONTENT, args[0])
        elif event in _WRITE_EVENTS:
            for name in args[: _WRITE_EVENTS[event]]:
                self._note_write(name)
        elif self.is_recording and event in ("os.listdir", "os.scandir") and not _is_import():
            self.note(Aspect.LISTING, "." if args[0] is None else args[0])

    def _note_write(self, name: Any) -> None:
        if self.is_recording:
            self._written.add(_absolute(name))
        elif self._reported and os.getpid() == self._pid:
            path = _absolute(name)
            own = self._reported.intersection((path, os.path.dirname(path)))
            self._reported -= own
            self._channel.say(Record.OWN_FILE, *own)

    def stop(self, *, follow_writes: bool) -> None:
        """Report what was recorded. With `follow_writes`, a file is taken off the list if we write it later on."""
        self.is_recording = False
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for name, probe in self._probes.items():
            if getattr(os, name) is probe:
                setattr(os, name, probe.__wrapped__)
        changed_folders = set(map(os.path.dirname, self._written))
        records = []
        for (aspect, path), seen in list(self._seen.items()):
            if path in self._written and aspect != Aspect.LISTING:
                continue
            if aspect == Aspect.LISTING and (path in changed_folders or path in self._written):
                seen = observe(aspect, path)
            if seen or not _is_forbidden(aspect, path):
                records.append(f"{aspect} {seen} {path}")
                if follow_writes:
                    self._reported.add(path)
        self._channel.say(Record.INPUT, *records)
        self._report_searches()

    def _report_searches(self) -> None:
        """A module that appears in a folder may hide one that was imported, or be one that was missed."""
        names: dict[str, set[str]] = {}
        for name, package in self._searches:
            if not package or name not in sys.modules:
                for folder in [package] if package else sys.path:
                    names.setdefault(folder, set()).add(name.rpartition(".")[2])
        for folder, sought in names.items():
            if (path := _absolute(folder)) and not hooks.is_installed(f"{path}/"):
                self._channel.say(Record.MODULE_SEARCH, f"{','.join(sought)} {path}")


def _absolute(name: Any) -> str:
    """Empty for a descriptor, and for the kernel's own files, which change all the time."""
    try:
        path = os.fsdecode(name)
        path = path if path.startswith("/") else os.path.join(os.getcwd(), path)
    except (TypeError, OSError):
        return ""
    path = path if "/.." in path else os.path.normpath(path)  # After a link, `..` is not the folder that it seems.
    is_kernels = path.startswith(("/proc/", "/sys/", "/dev/")) and not path.startswith("/dev/shm/")
    return "" if is_kernels or path == "/proc" or "\0" in path else path


def _is_import() -> bool:
    """Whether the import system raised the current event. Modules are followed by name, not by their folder's list."""
    caller = sys._getframe(1).f_back
    return caller is not None and str(caller.f_globals.get("__name__")).startswith(
        ("importlib", "_frozen", "zipimport")
    )


def _is_forbidden(aspect: str, path: str) -> bool:
    """The launcher may have more rights than we do, and would take the difference for a change."""
    try:
        (_listdir if aspect == Aspect.LISTING else _stat)(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
