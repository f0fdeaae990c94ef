"""What a stretch of code did: either one import of an installed module, or the task's own code between two of them."""

from __future__ import annotations

import os
import sys

from ..known_packages import HARMLESS_COPIERS, MACHINE_PROBES, REVIEWED
from ..process_state import file_of, is_third_party
from .variable_scans import VariableScans

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


class Act:
    """Each completes the sentence "it ..."."""

    CLOCK = "reads the clock"
    RANDOM = "draws random numbers"
    PID = "reads its process id"
    ARGUMENTS = "reads the command line"
    SCRIPT = "looks at the script"
    PATH = "reads sys.path"
    ALL_VARIABLES = "reads all variables"
    FOLDER = "uses the working folder"
    WRITES = "writes files"
    SPAWNS = "starts a process"
    PASSES_ON = "passes its variables and working folder to a process"
    CONNECTS = "uses the network"
    DATABASE = "opens a database"
    LOCKS = "locks a file"
    THREAD = "starts a thread"
    OPEN_FILE = "leaves a file open"
    SETS_UP = "changes a setting of the process"
    TIMER = "sets a timer"
    AT_EXIT = "registers an exit handler"
    AT_FORK = "registers a fork handler"
    BACKEND = "uses matplotlib's backend"
    SOCKET_TIMEOUT = "reads the default socket timeout"
    DECIMAL = "uses the context of decimal"
    WARNS = "gives a warning"
    LOGS = "writes to the log"
    NATIVE = "calls native code"


# By the name of a built-in function or method.
_CALLS = {
    **dict.fromkeys(
        ("time", "time_ns", "localtime", "gmtime", "ctime", "asctime", "now", "utcnow", "today"), Act.CLOCK
    ),
    **dict.fromkeys(("strftime", "monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns"), Act.CLOCK),
    **dict.fromkeys(("clock_gettime", "clock_gettime_ns"), Act.CLOCK),
    **dict.fromkeys(("urandom", "getrandom", "seed", "random", "getrandbits", "generate_time_safe"), Act.RANDOM),
    **dict.fromkeys(("getpid", "getppid", "get_native_id"), Act.PID),
    **dict.fromkeys(("start_new_thread", "start_joinable_thread"), Act.THREAD),
    **dict.fromkeys(("signal", "umask", "setrecursionlimit", "setdefaulttimeout", "tzset"), Act.SETS_UP),
    **dict.fromkeys(("getcontext", "setcontext"), Act.DECIMAL),
    **dict.fromkeys(("alarm", "setitimer"), Act.TIMER),
    **dict.fromkeys(("flock", "lockf"), Act.LOCKS),
    "getdefaulttimeout": Act.SOCKET_TIMEOUT,
    "getcwd": Act.FOLDER,
    "register": Act.AT_EXIT,
    "register_at_fork": Act.AT_FORK,
    "warn": Act.WARNS,
}
# Other native functions that draw random numbers, such as RAND_bytes, by how a word of their name begins.
_RANDOM_WORDS = ("rand", "uuid", "ulid", "nonce", "gensalt", "keygen", "keypair", "generate_key", "generate_private")
# By how the path of a file that is read begins.
_FILES = {
    **dict.fromkeys(("/dev/urandom", "/dev/random", "/proc/sys/kernel/random/"), Act.RANDOM),
    "/proc/self/": Act.PID,
}
# By the name of an audit event.
EVENTS = {
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"), Act.CONNECTS),
    **dict.fromkeys(("subprocess.Popen", "os.posix_spawn", "os.system", "os.fork"), Act.SPAWNS),
    **dict.fromkeys(("os.rename", "os.remove", "os.rmdir", "os.truncate", "os.symlink", "os.link"), Act.WRITES),
    **dict.fromkeys(("open", "os.mkdir"), Act.WRITES),
    "sqlite3.connect": Act.DATABASE,
}
_PROXY_VARIABLES = [case(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for case in (str.lower, str.upper)]
_VIEW_LOOPS = [type(view).__iter__.__code__ for view in (os.environ.items(), os.environ.values())]
_MATPLOTLIB = ("matplotlib", "matplotlib.pyplot")
WATCHED_MODULES = frozenset(("os", "logging", *_MATPLOTLIB))
IMPORT_SYSTEM = frozenset(
    ("_frozen_importlib", "_frozen_importlib_external", "importlib._bootstrap", "importlib._bootstrap_external")
)


class Activity:
    def __init__(self, is_import: bool) -> None:
        self._is_import = is_import
        self.acts: set[str] = set()
        self.variables: set[str] = set()  # Those that it read or set.
        self.modules: set[Any] = set()  # Those whose code ran.
        self.names: set[str] = set()  # The names in the code of the modules that it executed.
        self.unwatched_names: set[str] = set()  # Those in standard modules, whose calls are not watched.
        self.folders: list[Any] = []  # Those that it made, or tried to make.
        self.scans = VariableScans()
        self.ignored_calls: set[str] = set()  # The names of the native functions that `note_builtin` need not see.

    def packages(self) -> set[str]:
        return {str(name).partition(".")[0] for name in self.modules}

    def note_call(self, frame: FrameType, module: str) -> None:
        """A function in one of the `WATCHED_MODULES` has been entered."""
        function = frame.f_code.co_qualname if sys.version_info >= (3, 11) else frame.f_code.co_name
        function = function.removeprefix("_Environ.").removeprefix("Logger.")
        if module == "logging":
            self.acts.update([Act.LOGS] if function == "callHandlers" else [])
        elif module in _MATPLOTLIB:
            is_read = function.endswith("__getitem__") and frame.f_locals.get("key") == "backend"
            self.acts.update([Act.BACKEND] if is_read or function in ("use", "get_backend", "switch_backend") else [])
        elif function == "__getitem__" and frame.f_back and frame.f_back.f_code in _VIEW_LOOPS:
            return  # For `items()` or `values()`, which count as a loop.
        elif function in ("__getitem__", "__iter__") and _reader(frame) in HARMLESS_COPIERS:
            return
        elif function in ("__getitem__", "__setitem__", "__delitem__"):
            if isinstance(key := frame.f_locals["key"], (str, bytes)):
                self.variables.add(os.fsdecode(key))
        elif function == "__iter__" and _iterating_function(frame) == "getproxies_environment":
            self.variables.update(_PROXY_VARIABLES)
        elif function == "__iter__" and not self._is_import:
            self.acts.add(Act.ALL_VARIABLES)
        elif function == "__iter__" and "keys" not in frame.f_locals:  # The generator is entered again for each name.
            self.scans.begin()
            self.ignored_calls.discard("startswith")

    def note_builtin(self, frame: FrameType, function: Any) -> None:
        """A native function is being called from that frame."""
        name, owner = function.__name__, getattr(function, "__module__", None)
        if name in _CALLS:
            is_method = owner is None and name in ("time", "strftime")  # Of a datetime, say.
            clears_cache = name == "register_at_fork" and "cache_clear" in frame.f_code.co_names
            if not (is_method or clears_cache) and (name != "register" or owner == "atexit"):
                self.note(_CALLS[name], frame)
        elif name == "startswith" and self.scans.is_open:
            self.scans.note_startswith(frame, function.__self__)
        elif any(f"_{word}" in f"_{name.lower()}" for word in _RANDOM_WORDS):
            self.note(Act.RANDOM, frame)
        else:
            self.ignored_calls.add(name)

    def note_event(self, frame: FrameType, event: str, args: tuple[Any, ...]) -> None:
        """One of the `EVENTS` has been raised."""
        if event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR):
            path = os.fsdecode(args[0]) if isinstance(args[0], (str, bytes, os.PathLike)) else ""
            for act in (act for start, act in _FILES.items() if path.startswith(start)):
                self.note(act, frame)
        elif event == "os.mkdir":
            self.folders += [args[0]] if frame.f_globals.get("__name__") not in IMPORT_SYSTEM else []
        elif event != "open" or args[0] != os.devnull:
            self.note(EVENTS[event], frame)
            if EVENTS[event] == Act.SPAWNS and _starter(frame) not in MACHINE_PROBES:
                self.note(Act.PASSES_ON, frame)

    def end(self) -> None:
        """The import has ended."""
        if self.scans.has_read_all():
            self.acts.add(Act.ALL_VARIABLES)
        prefixes = tuple(self.scans.prefixes)
        self.variables.update(prefixes, (name for name in os.environ if name.startswith(prefixes)) if prefixes else ())

    def note(self, act: str, frame: FrameType) -> None:
        module = frame.f_globals.get("__name__")
        is_native_module = frame.f_code.co_name == "_call_with_frames_removed"
        if (module in IMPORT_SYSTEM and not is_native_module) or str(module).startswith(("child.", "logging")):
            return
        if not (self._is_import and _is_reviewed(frame)):
            self.acts.add(act)


def _iterating_function(frame: FrameType) -> str:
    while frame.f_code.co_name == "__iter__" and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_name


def _starter(frame: FrameType) -> object:
    while frame.f_globals.get("__name__") in ("subprocess", "os") and frame.f_back:
        frame = frame.f_back
    return frame.f_globals.get("__name__")


def _reader(frame: FrameType | None) -> object:
    """The nearest module on the stack that is third-party, or is being executed."""
    while frame and frame.f_code.co_name != "<module>" and not is_third_party(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame and frame.f_globals.get("__name__")


def _is_reviewed(frame: FrameType | None) -> bool:
    """Judged by the module that is being executed."""
    while frame and (frame.f_code.co_name != "<module>" or "__spec__" not in frame.f_globals):
        if frame.f_code.co_name == "_load_unlocked":  # A native module has no frame of its own.
            name = frame.f_locals["spec"].name
            break
        frame = frame.f_back
    else:
        name = frame.f_globals.get("__name__") if frame else "__main__"
    return str(name).startswith(REVIEWED) or not (is_third_party(name) or _is_script(name))


def _is_script(name: object) -> bool:
    return name == "__main__" and bool(file_of(sys.modules.get("__main__")))
