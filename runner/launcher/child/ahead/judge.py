"""Decides whether an import that a run was seen to make can be made ahead of the code that came before it."""

from __future__ import annotations

import sys

from .known_packages import OPENSSL, STATEFUL, STATELESS, UNSEEDED, WITHOUT_SETTINGS
from .process_state import Contents, Setting, Settings, is_third_party, loggers
from .step import Mode, NotAhead, Sharing
from .watching.activity import Act, Activity
from .watching.variation import VARYING_VALUES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .watching.native_code import Library

# After one of these, the task's code may go another way in another run.
_UNPREDICTABLE = {Act.ALL_VARIABLES, Act.SPAWNS, Act.CONNECTS, Act.DATABASE, Act.LOCKS}
_NEVER_AHEAD = (Act.CONNECTS, Act.TIMER, Act.LOCKS, Act.ALL_VARIABLES)
_ONLY_IN_PLACE = (Act.SETS_UP, Act.LOGS)  # Their order among the task's own actions matters.
_LASTING = {Act.THREAD, Act.OPEN_FILE, Act.WRITES, Act.SPAWNS, Act.DATABASE}  # Dropping the module does not undo them.
_PER_PROCESS = {*_LASTING, Act.RANDOM, Act.PID, Act.AT_FORK, Act.ARGUMENTS, Act.SCRIPT, Act.PATH}
_READ_BY_ALL = (Setting.FINDERS, Setting.PATH_HOOKS, Setting.STREAMS, Setting.LOCALE, "$TZ", "$LANG", "$LC_", "$LD_")


class Import:
    """What was seen of one import."""

    def __init__(
        self, activity: Activity, effects: set[str], contents: Contents, libraries: dict[str, Library]
    ) -> None:
        self.activity = activity
        self.acts = activity.acts
        self.effects = effects  # The settings that it changed.
        # typing_extensions replaces private functions of typing, so that they also take its own classes.
        harmless, ran = {"typing"} if "typing_extensions" in contents.added else set(), activity.packages()
        # A module whose own code has run may have filled a cache.
        ran |= {"sys", "time", *(name for name in activity.unwatched_names if not is_third_party(name))}
        assigned = {name for name in contents.changed if name.partition(".")[0] not in ran}
        self.replaced = (contents.replaced | assigned) - harmless
        self.patched = self.replaced | (contents.extended - harmless)
        self.libraries = libraries  # The native ones that it loaded, by path.
        self.native = [name for name in contents.added if _is_extension(name) and is_third_party(name)]
        self.native += [name for name in STATEFUL if name in contents.added]

    def sharing(self) -> str:
        if Act.CLOCK in self.acts:
            return Sharing.DATED
        # A child puts its own arguments and folders in these lists, after the forkserver has made its imports.
        is_per_process = self.acts & _PER_PROCESS or self.effects & {Setting.ARGUMENTS, Setting.PATH}
        return Sharing.PRIVATE if is_per_process or self._may_hide_random_state() else Sharing.SHARED

    def _may_hide_random_state(self) -> bool:
        return any(library.may_hold_random_state() for path, library in self.libraries.items() if _is_suspect(path))

    def why_it_cannot_be_dropped(self) -> str:
        for name in self.native:
            if not name.startswith(STATELESS) and not (name.endswith("__mypyc") and STATELESS[0] in sys.modules):
                return "has native code"
        for name in self.patched:
            return f"changes {name}"
        return min(self.acts & {*_LASTING, Act.AT_EXIT}, default="")


def _is_extension(name: str) -> bool:
    return type(getattr(sys.modules.get(name), "__loader__", None)).__name__ == "ExtensionFileLoader"


def _is_suspect(path: str) -> bool:
    """The system's libraries are made to be used across a fork."""
    in_package = path.partition("-packages/")[2]
    return bool(in_package) and not in_package.startswith(UNSEEDED) and not path.split("/")[-1].startswith(OPENSSL)


class OwnCode:
    """All that the task's own code has done so far in this run."""

    def __init__(self, run_variables: set[str]) -> None:
        self._run_variables = run_variables
        self.has_run = False
        self.varies_because = ""  # Set once it may go another way in another run.
        self._acts: set[str] = set()
        self._changes: set[str] = set()
        self._used: set[str] = set()  # The packages whose code it has called.
        self._altered: set[str] = set()  # Those whose data it has changed.
        self._shows_warnings = self._configures_logging = False

    def add(
        self, activity: Activity, before: Settings, after: Settings, contents: Contents, values_matter: bool
    ) -> None:
        """Raises NotAhead if no later import can be made ahead. `values_matter`: see variation.py."""
        self.has_run = True
        changes, used = after.changes(before), activity.packages()
        for name in contents.replaced:
            raise NotAhead(f"the code before it patches {name}")
        for name in changes:
            if name.startswith(_READ_BY_ALL):
                raise NotAhead(f"the code before it changes {name.lstrip('$')}")
        if any(logger.disabled for logger in loggers().values()):
            raise NotAhead("the code before it disables loggers")
        self._acts |= activity.acts
        self._changes |= changes
        self._used |= used
        # Calling the standard library fills its caches, which are no concern of an import.
        altered = {name.partition(".")[0] for name in contents.changed} - {"sys"}
        self._altered |= {name for name in altered if is_third_party(name) or name not in used}
        self._altered.update(["decimal"] if Act.DECIMAL in activity.acts else [])
        added = set(after.values[Setting.WARNINGS]) - set(before.values[Setting.WARNINGS])
        self._shows_warnings |= any(action != "ignore" for action, *_ in added)
        self._configures_logging |= "logging.config" in activity.modules
        reads = [f"reads {name}" for name in activity.variables if self._varies(name)]
        acts = self._acts & (_UNPREDICTABLE | VARYING_VALUES if values_matter else _UNPREDICTABLE)
        self.varies_because = self.varies_because or min([*reads, *acts], default="")

    def _varies(self, variable: str) -> bool:
        return variable != "TASK_NAME" and (variable in self._run_variables or variable.startswith(("TASK_", "INPUT_")))

    def mode_for(self, seen: Import) -> str:
        """Raises NotAhead."""
        for act in seen.acts.intersection(_NEVER_AHEAD):
            raise NotAhead(f"it {act} as it is imported")
        for name in seen.activity.variables:
            if self._varies(name) or name == "TASK_NAME":
                raise NotAhead(f"it reads {name} as it is imported")
        if not self.has_run:
            return Mode.FIRST
        self._require_no_effect_on_own_code(seen)
        self._require_no_effect_of_own_code(seen)
        if not (cause := seen.why_it_cannot_be_dropped()):
            return Mode.LIKELY
        if self.varies_because:
            raise NotAhead(f"it {cause}, and the code before it {self.varies_because}; move the import above that")
        return Mode.CERTAIN

    def _require_no_effect_on_own_code(self, seen: Import) -> None:
        causes = list(seen.acts.intersection(_ONLY_IN_PLACE))
        for name in seen.effects:
            is_logger = name.startswith("logger ")
            is_shared_logger = is_logger and (name == "logger " or name in self._changes or self._configures_logging)
            if is_shared_logger or not (is_logger or name in Setting.LISTS or name.startswith("$")):
                causes.append("configures logging" if is_logger else f"changes {name}")
        for name in seen.patched:
            is_standard_patch = name in seen.replaced and not is_third_party(name)
            if is_standard_patch or (is_third_party(name) and name.partition(".")[0] in self._used):
                causes.append(f"patches {name}")
        if causes:
            raise NotAhead(f"it {min(causes)} as it is imported, and other code comes first; move the import up")

    def _require_no_effect_of_own_code(self, seen: Import) -> None:
        variables = sorted(name[1:] for name in self._changes if name.startswith("$"))
        mentioned = (library.first_mentioned(variables) for library in seen.libraries.values())
        prefixes = tuple(seen.activity.scans.prefixes)
        read = [name for name in variables if name in seen.activity.variables or name.startswith(prefixes)]
        for name in filter(None, [*read, *mentioned]):
            raise NotAhead(f"it may read {name}, which the code before it sets; set that in .env or with @env")
        ran = seen.activity.packages()
        named = ran | {name.partition(".")[0] for name in seen.activity.names}
        causes = [f"changes {name}" for name in self._altered & named]
        causes += [f"calls {name}" for name in (self._used & ran) - WITHOUT_SETTINGS if is_third_party(name)]
        for act, is_affected, cause in (
            (Act.FOLDER, Setting.FOLDER in self._changes, f"changes {Setting.FOLDER}"),
            (Act.PASSES_ON, Setting.FOLDER in self._changes, f"changes {Setting.FOLDER}"),
            (Act.PASSES_ON, bool(variables), f"sets {min(variables, default='')}"),
            (Act.ARGUMENTS, Setting.ARGUMENTS in self._changes, f"changes {Setting.ARGUMENTS}"),
            (Act.PATH, Setting.PATH in self._changes, f"changes {Setting.PATH}"),
            (Act.RANDOM, Act.RANDOM in self._acts, "uses random numbers"),
            (Act.SOCKET_TIMEOUT, Act.SETS_UP in self._acts, Act.SETS_UP),
            (Act.WRITES, Act.SETS_UP in self._acts, Act.SETS_UP),
            (Act.WRITES, Act.WRITES in self._acts, Act.WRITES),
            (Act.AT_EXIT, Act.AT_EXIT in self._acts, Act.AT_EXIT),
            (Act.BACKEND, Act.BACKEND in self._acts, "chooses matplotlib's backend"),
            (Act.WARNS, self._shows_warnings, f"changes {Setting.WARNINGS}"),
        ):
            causes += [cause] if act in seen.acts and is_affected else []
        if causes:
            raise NotAhead(f"the code before it {min(causes)}, which it depends on")
