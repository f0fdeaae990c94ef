"""The files that set-up code depends on. A process that outlives a run is replaced when one of them changes."""

from __future__ import annotations

import os
import stat
import sys

from .channel import Channel, Record
from .imports import RunnerFinder, is_installed, machinery, site_folders

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_stat, _listdir, _readlink = os.stat, os.listdir, os.readlink
_WRITING = os.O_WRONLY | os.O_RDWR
# Audit events, by what they do to the paths in their arguments.
_WRITE_EVENTS = {"open", "os.mkdir", "os.truncate", "sqlite3.connect"}
_MOVE_EVENTS = {"os.rename", "os.remove", "os.rmdir"}
_SPAWN_EVENTS = {"subprocess.Popen", "os.posix_spawn", "os.system"}
_EVENTS = {*_WRITE_EVENTS, *_MOVE_EVENTS, *_SPAWN_EVENTS, "os.listdir", "os.scandir", "os.chdir"}
# These call os.stat only to learn what kind of file there is. Other callers may use its size or times.
_EXISTENCE_TESTS = {"exists", "isfile", "isdir", "is_file", "is_dir", "is_symlink", "samefile", "resolve", "realpath"}
_SHELL_PUNCTUATION = str.maketrans(dict.fromkeys("=<>;|&()'\"`", " "))


class Aspect:
    """What set-up code learnt about a path, which decides what counts as a change to it."""

    CONTENT = "content"
    EXISTENCE = "existence"
    IDENTITY = "identity"  # Which file or folder it leads to.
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
    """Tell the launcher where imports come from. Installing a package changes the site folder that it goes to."""
    channel.send(Record.PROJECT_FILE, *site_folders())
    user_site = getattr(sys.modules.get("site"), "USER_SITE", None)
    inputs = [(Aspect.IDENTITY, os.path.abspath(path)) for path in (*sys.path, user_site) if isinstance(path, str)]
    inputs.append((Aspect.CONTENT, f"{sys.prefix}/pyvenv.cfg"))
    channel.send(Record.INPUT, *(f"{aspect} {observe(aspect, path)} {path}" for aspect, path in inputs))


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):  # Older Pythons have no waitid on macOS.
        return False
    return True


class _Probe:
    """Wraps a function of `os` that raises no audit event. Like a built-in function, it never becomes a method."""

    def __init__(self, function: Callable[..., Any], aspect: str, recorder: InputRecorder) -> None:
        self.__wrapped__, self.__name__, self._aspect, self._recorder = function, function.__name__, aspect, recorder
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if function in supported:
                supported.add(self)

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self._recorder.is_recording and args and options.get("dir_fd") is None:
            caller = sys._getframe().f_back
            callers = {frame.f_code.co_name for frame in (caller, caller and caller.f_back) if frame}
            is_test = self._aspect == Aspect.CONTENT and callers & _EXISTENCE_TESTS
            self._recorder.note(Aspect.EXISTENCE if is_test else self._aspect, args[0])
        try:
            return self.__wrapped__(*args, **options)
        except OSError as error:
            error.__traceback__ = None  # Leaves this frame out.
            raise

    def __reduce__(self) -> Any:
        return next, (iter([self.__wrapped__]),)


class InputRecorder:
    """Records the paths that are read, listed or looked for until `stop`.

    Of a file that the process itself writes, only the identity counts. One that it renames or removes does not count.
    """

    def __init__(self, channel: Channel) -> None:
        self.is_recording = True
        self._channel = channel
        self._pid = os.getpid()
        self._seen: dict[tuple[str, str], str] = {}  # By aspect and path, what was observed.
        self._written: set[str] = set()
        self._moved: set[str] = set()
        self._maybe_read: set[str] = set()  # Opened for both reading and writing.
        self._child_arguments: set[str] = set()
        self._reported_contents: set[str] = set()
        self._reported_identities: set[str] = set()
        self._searches: set[tuple[str, str]] = set()  # A module's name, and the folder of its package if it has one.
        aspects = dict.fromkeys(("lstat", "access"), Aspect.EXISTENCE)
        aspects.update(stat=Aspect.CONTENT, readlink=Aspect.TARGET)
        self._probes = {name: _Probe(getattr(os, name), aspect, self) for name, aspect in aspects.items()}
        vars(os).update(self._probes)
        sys.meta_path.insert(0, self)
        # An audit hook cannot be removed, so the events that we ignore must cost later runs as little as possible.
        sys.addaudithook(lambda event, args: self._on_event(event, args) if event in _EVENTS else None)
        self._watch_tls()

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        self._searches.update((name, folder) for folder in path or [""])
        if name != "ssl" or not (spec := machinery.PathFinder.find_spec(name)):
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
        if path and (aspect, path) not in self._seen and not is_installed(path):
            self._seen[aspect, path] = ""  # First, since observing raises events too.
            self._seen[aspect, path] = observe(aspect, path)

    def _on_event(self, event: str, args: tuple[Any, ...]) -> None:
        if event in _MOVE_EVENTS:
            for name in args[: 2 if event == "os.rename" else 1]:
                self._note_write(_absolute(name), is_move=True)
        elif event in _WRITE_EVENTS and (event != "open" or args[2] & _WRITING):
            if self.is_recording or self._reported_contents:
                path = _absolute(_database_file(args[0]) if event == "sqlite3.connect" else args[0])
                self._note_write(path, is_move=False)
                if self.is_recording and event == "open" and args[2] & (_WRITING | os.O_TRUNC) == os.O_RDWR:
                    self._maybe_read.add(path)
        elif not self.is_recording or _is_import():
            return
        elif event == "open":
            self.note(Aspect.CONTENT, args[0])
        elif event == "os.chdir":
            self.note(Aspect.IDENTITY, args[0])
        elif event in _SPAWN_EVENTS:
            self._note_child(args[:1] if event == "os.system" else args[1], event == "subprocess.Popen" and args[2])
        else:
            self.note(Aspect.LISTING, "." if args[0] is None else args[0])

    def _note_write(self, path: str, *, is_move: bool) -> None:
        if self.is_recording:
            self._written.add(path)
            if is_move:
                self._moved.add(path)
            else:
                self.note(Aspect.IDENTITY, path)
        elif os.getpid() == self._pid:
            if own := self._reported_contents.intersection((path, os.path.dirname(path))):
                self._reported_contents -= own
                self._channel.send(Record.OWN_FILE, *own)
            if is_move and path in self._reported_identities:
                self._reported_identities.remove(path)
                self._channel.send(Record.MOVED_FILE, path)

    def _note_child(self, argv: Any, cwd: Any) -> None:
        """We cannot see what another process reads, so we take it to read each path in its command line."""
        arguments = [os.fsdecode(argument) for argument in argv]
        for word in {".", *arguments, *" ".join(arguments).translate(_SHELL_PUNCTUATION).split()}:
            path = _absolute(os.path.join(os.fsdecode(cwd or ""), word))
            if observe(Aspect.EXISTENCE, path):
                self.note(Aspect.IDENTITY, path)
                self._child_arguments.add(path)

    def stop(self, *, follow_writes: bool) -> None:
        """Report what was recorded. With `follow_writes`, a file is taken off the list if we write it later on."""
        self.remove_probes()
        inputs = self.report(self._inputs())
        for aspect, path in inputs if follow_writes else ():
            (self._reported_identities if aspect == Aspect.IDENTITY else self._reported_contents).add(path)
        self._report_searches()

    def remove_probes(self) -> None:
        self.is_recording = False
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        for name, probe in self._probes.items():
            if getattr(os, name) is probe:
                setattr(os, name, probe.__wrapped__)

    def report(self, observed: dict[tuple[str, str], str]) -> dict[tuple[str, str], str]:
        inputs = {key: seen for key, seen in observed.items() if seen or not _is_forbidden(*key)}
        self._channel.send(Record.INPUT, *(f"{aspect} {seen} {path}" for (aspect, path), seen in inputs.items()))
        return inputs

    def _inputs(self) -> dict[tuple[str, str], str]:
        """What was observed, corrected for the changes that the process and its children have made themselves."""
        changed_folders = self._written | set(map(os.path.dirname, self._written))
        inputs = {}
        for (aspect, path), seen in list(self._seen.items()):
            if aspect == Aspect.LISTING and path in changed_folders:
                inputs[aspect, path] = observe(aspect, path)
            elif path not in self._written:
                inputs[aspect, path] = seen
            elif aspect == Aspect.IDENTITY and path not in self._moved and (now := observe(aspect, path)):
                inputs[aspect, path] = seen or now
        # A file that is still open, or that a running child was given, may well be written again.
        still_open = _open_files() if self._maybe_read else set()
        for path in self._maybe_read | (set() if has_children() else self._child_arguments):
            if (identity := inputs.get((Aspect.IDENTITY, path))) and identity not in still_open:
                inputs[Aspect.CONTENT, path] = observe(Aspect.CONTENT, path)
        return inputs

    def _report_searches(self) -> None:
        """A module that appears in a folder may hide one that was imported, or be one that was missed."""
        names: dict[str, set[str]] = {}
        for name, package in self._searches:
            if not package or name not in sys.modules:
                for folder in [package] if package else sys.path:
                    names.setdefault(folder, set()).add(name.rpartition(".")[2])
        for folder, sought in names.items():
            if folder != RunnerFinder.lib and (path := _absolute(folder)) and not is_installed(f"{path}/"):
                self._channel.send(Record.MODULE_SEARCH, f"{','.join(sought)} {path}")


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


def _database_file(name: Any) -> Any:
    """SQLite also takes a URI, such as `file:/a/b.db?mode=ro`."""
    return name[5:].removeprefix("//").partition("?")[0] if isinstance(name, str) and name.startswith("file:") else name


def _open_files() -> set[str]:
    try:
        return {observe(Aspect.IDENTITY, f"/dev/fd/{fd}") for fd in _listdir("/dev/fd")}
    except OSError:
        return set()


def _is_import() -> bool:
    """Whether the import system raised the current event. Modules are tracked by name, not by folder listings."""
    caller = sys._getframe(2).f_back  # Past _on_event and the audit hook.
    return caller is not None and str(caller.f_globals.get("__name__")).startswith(
        ("importlib", "_frozen", "zipimport")
    )


def _is_forbidden(aspect: str, path: str) -> bool:
    """Whether we may not see the path. A launcher with more rights would take the difference for a change."""
    try:
        (_listdir if aspect == Aspect.LISTING else _stat)(path)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False
