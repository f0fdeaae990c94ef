"""The catalog: what the task folders hold, kept up to date by reading only the files that changed."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from runner.catalog.environment.dotenv_file import read_env
from runner.catalog.header.comments import WrittenTag
from runner.catalog.parsed_file import Defaults, ParsedFile, TaskFile
from runner.catalog.scan.open_files import is_being_written, is_open_for_writing
from runner.catalog.scan.two_cores import map_on_two_cores
from runner.catalog.scan.walk import VIRTUALENV_MARKERS, Folder, FoundPath, PathKind, look_at, roots, walk
from runner.catalog.sources.crontab import CrontabReader
from runner.catalog.sources.script import Script, read_run_parts_script, read_script
from runner.catalog.sources.toml_tasks import Table, build_tasks, read_defaults, read_tables
from runner.catalog.validation import assemble, with_env_problems
from runner.config.files import UnusableFile, problem, shown, status_of
from runner.config.paths import absolute, task_folder
from runner.config.permissions import distrust_reason, path_distrust_reason
from runner.config.settings import merge
from runner.config.toml_file import FILE_NAME, SettingsFile
from runner.model.errors import UserError
from runner.model.file_signature import Signature, signature
from runner.model.listing import Listing
from runner.model.task import Problem
from runner.schedule.machine_zone import machine_zone, unknown_tz

IsBeingWritten = Callable[[str, os.stat_result], bool]

SETTINGS_WAIT_S = 2

_READ_AGAIN: Signature = (-1,)  # No file has this signature, so the next scan reads the file again.
_RESTART_SETTINGS = ("project", "state", "state_given", "database", "host")


class _File(NamedTuple):
    seen: Signature
    context: tuple[object, ...]  # All else that the parsing depended on.
    link: bool
    parsed: ParsedFile


class Catalog:
    """Raises UserError if the settings cannot be used. It is safe to call from several threads."""

    def __init__(self, flags: Mapping[str, object], may_fork: bool = False) -> None:
        """With `may_fork`, the first scan of a large folder uses two cores."""
        self._may_fork = may_fork
        self._flags = {**flags, "tasks": task_folder(flags)}
        self._settings_path = os.path.join(task_folder(flags), FILE_NAME)
        self._lock = threading.Lock()
        self._files: dict[str, _File] = {}
        self._parsed_tables = ParsedFile()
        self._env_files: dict[str, Signature] = {}
        self._settings_problems: list[Problem] = []
        self._settings_warnings: list[Problem] = []
        self._complete = False  # Whether the last scan finished. If not, the next one looks at everything.
        self.folders: dict[str, Folder] = {}
        self.listing: Listing | None = None
        _await_closing(self._settings_path)
        try:
            self._settings_signature = _reliable_signature(status_of(self._settings_path))
            file = SettingsFile(task_folder(flags))
        except OSError as error:
            raise UserError(f"{shown(self._settings_path)}: cannot be read for now ({error.strerror})") from None
        self.settings = merge(self._flags, file)
        self._tables: dict[str, Table] = read_tables(file, self.settings.env)
        self._defaults = self._derive_defaults(read_defaults(file, self.settings.env))
        self._defaults_version = 0  # It counts their changes.

    def scan(self, paths: Iterable[str] | None = None, busy: IsBeingWritten = is_being_written) -> Listing:
        """Looks at everything, or at what those paths affect. With no change, it returns the same Listing again.

        A changed file that `busy` says is still being written keeps what was known of it.
        """
        with self._lock:
            try:
                listing = self._scan(paths, busy)
            except OSError as error:
                # Lack of descriptors, say, must not look as if the tasks were deleted.
                self._complete = False
                failure = problem(self.settings.tasks, None, f"cannot be searched for now ({error.strerror})")
                if not self.listing:
                    raise UserError(str(failure)) from None
                listing = self.listing._replace(problems=tuple(dict.fromkeys((*self.listing.problems, failure))))
            if listing != self.listing or not self.listing:
                self.listing = listing
            return self.listing

    def task_files(self) -> dict[str, Signature]:
        """The files that the tasks come from, and the folders, each as it was last seen."""
        with self._lock:
            files = {
                path: file.seen for path, file in self._files.items() if file.parsed.unread or not file.parsed.ignored
            }
            return files | {path: folder.seen for path, folder in self.folders.items()} | self._input_files()

    def unwatchable_files(self) -> dict[str, Signature]:
        """The files that can change without causing an event in any searched folder."""
        with self._lock:
            return {path: file.seen for path, file in self._files.items() if file.link} | self._input_files()

    def _input_files(self) -> dict[str, Signature]:
        everything = [self._parsed_tables, *(file.parsed for file in self._files.values())]
        inputs = (parsed.inputs for parsed in everything if parsed.inputs)
        return self._env_files | {path: seen for paths in inputs for path, seen in paths.items()}

    def _scan(self, paths: Iterable[str] | None, busy: IsBeingWritten) -> Listing:
        was_complete, self._complete = self._complete, False
        settings_changed = self._reload_settings(busy)
        if (zone := self.settings.timezone or machine_zone()) != self._defaults.timezone:
            self._set_defaults(self._defaults._replace(timezone=zone))
            settings_changed = True
        if paths is None or settings_changed or not was_complete or not self._scan_files(paths, busy):
            self._scan_all(busy)
        tables = self._parsed_tables
        if settings_changed or not was_complete or (tables.inputs and (paths is None or _stale(tables, busy))):
            self._parsed_tables = self._build_tables(busy)
        self._complete = True
        files = {self._settings_path: self._parsed_tables}
        files |= {path: file.parsed for path, file in self._files.items() if path != self._settings_path}
        listing = assemble(self.settings, files, self._tables, self.folders, self.listing)
        listing, self._env_files = with_env_problems(listing)
        problems, warnings = tuple(self._settings_problems), tuple(self._settings_warnings)
        if not self.settings.timezone and (variable := unknown_tz()):
            message = f"TZ={variable} names no time zone, so times are in {zone}; use a name such as Europe/Zurich"
            warnings += (problem(self.settings.tasks, None, message),)
        return listing._replace(problems=problems + listing.problems, warnings=warnings + listing.warnings)

    def _build_tables(self, busy: IsBeingWritten) -> ParsedFile:
        statuses = [(path, status_of(path)) for path in self._parsed_tables.inputs]
        if any(status and busy(path, status) for path, status in statuses):
            self._parsed_tables.inputs[self._settings_path] = _READ_AGAIN
            return self._parsed_tables
        return build_tasks(self._tables, self._defaults)

    def _scan_all(self, busy: IsBeingWritten) -> None:
        folders: dict[str, Folder] = {}
        items = self._walk(folders)

        def read(item: FoundPath) -> tuple[str, _File]:
            return item.path, self._read(item, folders, busy)

        files = dict(map_on_two_cores(read, list(items)) if self._may_fork and not self.listing else map(read, items))
        self._files, self.folders = files, folders

    def _walk(self, folders: dict[str, Folder]) -> Iterator[FoundPath]:
        """Yields the files, each after its folder has been added to `folders`."""
        for item in walk(self.settings):
            if item.kind is PathKind.FOLDER and item.status:
                above = folders.get(os.path.dirname(item.path)) if item.path != item.root else None
                reason = (above.distrust if above else "") or _distrust_reason(item)
                identity = (item.status.st_dev, item.status.st_ino)
                folders[item.path] = Folder(item.root, identity, signature(item.status), reason, item.link)
            else:
                yield item

    def _scan_files(self, paths: Iterable[str], busy: IsBeingWritten) -> bool:
        """Reads these paths again. Returns False if a folder has changed, which needs a full scan."""
        dependent = [path for path, file in self._files.items() if file.parsed.inputs and _stale(file.parsed, busy)]
        for path in {*map(absolute, paths), *dependent}:
            parent, name = os.path.split(path)
            if path in self.folders or path in roots(self.settings):
                return False
            if parent not in self.folders:
                if any(root.startswith(path + "/") for root in roots(self.settings)) or self._is_new(parent):
                    return False
                continue
            item = look_at(self.folders[parent].root, parent, name)
            if (item and item.kind is PathKind.FOLDER) or name in VIRTUALENV_MARKERS:
                return False
            if item:
                self._files[path] = self._read(item, self.folders, busy)
            else:
                self._files.pop(path, None)
        return True

    def _is_new(self, folder: str) -> bool:
        """Whether the folder has appeared below a searched one since the last full scan."""
        while folder != "/" and folder not in self._files:
            folder = os.path.dirname(folder)
            if folder in self.folders:
                return True
        return False

    def _read(self, item: FoundPath, folders: dict[str, Folder], busy: IsBeingWritten) -> _File:
        folder = folders.get(item.path.rpartition("/")[0])
        reason = (folder.distrust if folder else "") or _distrust_reason(item)
        context = (item.root, item.kind, item.reason, reason, self._defaults_version)
        old = self._files.get(item.path)
        seen = signature(item.status)
        if old and (old.seen, old.context, old.link) == (seen, context, item.link):
            if not (old.parsed.inputs and _stale(old.parsed, busy)):
                return old
        elif item.status and item.kind is not PathKind.IGNORED and busy(item.path, item.status):
            return old or _File(_READ_AGAIN, context, item.link, self._unread(item))
        return _File(_reliable_signature(item.status), context, item.link, read_file(item, self._defaults, reason))

    def _unread(self, item: FoundPath) -> ParsedFile:
        """Only the first scan warns of a file being written. Otherwise every `cp` into the folder would."""
        if self.listing:
            return ParsedFile()
        reason = "is still being written, so it is not read yet"
        is_likely_task = item.kind is not PathKind.SCRIPT or item.path.endswith((".py", ".sh"))
        warnings = [problem(item.path, None, reason)] if is_likely_task else []
        return ParsedFile(warnings=warnings, ignored=reason, unread=True)

    def _reload_settings(self, busy: IsBeingWritten) -> bool:
        status = status_of(self._settings_path)
        if signature(status) == self._settings_signature and not self._settings_problems:
            return False
        if (status and busy(self._settings_path, status)) or not os.path.isdir(self.settings.tasks):
            return False
        seen = _reliable_signature(status)
        try:
            file = SettingsFile(self.settings.tasks)
            settings = merge(self._flags, file)
            default_tags = read_defaults(file, settings.env)
        except UserError as error:
            cause = error.problem if isinstance(error, UnusableFile) else problem(self._settings_path, None, str(error))
            self._settings_problems, self._settings_signature = [cause], seen
            return False
        fixed = {name: getattr(self.settings, name) for name in _RESTART_SETTINGS}
        self.settings, self._settings_signature = settings._replace(**fixed), seen
        message = "a change of project, state, database or host takes effect when the runner is restarted"
        self._settings_warnings = [problem(file.path, None, message)] if self.settings != settings else []
        self._settings_problems = []
        self._tables = read_tables(file, settings.env)
        self._set_defaults(self._derive_defaults(default_tags))
        return True

    def _set_defaults(self, defaults: Defaults) -> None:
        if defaults != self._defaults:
            self._defaults = defaults
            self._defaults_version += 1

    def _derive_defaults(self, tags: tuple[WrittenTag, ...]) -> Defaults:
        overrides = {name: table.tags() for name, table in self._tables.items() if table.is_override}
        return Defaults(self.settings.timezone or machine_zone(), self.settings.cwd, overrides, tags)


def _await_closing(path: str) -> None:
    """Any task may take its schedule from the settings file, so no task is read until that file is complete."""
    deadline = time.monotonic() + SETTINGS_WAIT_S
    while is_open_for_writing(path):
        if time.monotonic() > deadline:
            raise UserError(f"{shown(path)}: is still open for writing; try again once it is closed")
        time.sleep(0.05)


def _reliable_signature(status: os.stat_result | None) -> Signature:
    """A file changed within the file system's timestamp resolution could change again and keep its signature."""
    if not status:
        return ()
    resolution_ns = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
    return _READ_AGAIN if 0 <= time.time_ns() - status.st_ctime_ns < resolution_ns else signature(status)


def _stale(parsed: ParsedFile, busy: IsBeingWritten) -> bool:
    statuses = ((path, status_of(path), seen) for path, seen in parsed.inputs.items())
    return any(signature(status) != seen and not (status and busy(path, status)) for path, status, seen in statuses)


def _distrust_reason(item: FoundPath) -> str:
    if not item.status or item.kind is PathKind.IGNORED:
        return ""
    return path_distrust_reason(item.root, item.path) if item.link else distrust_reason(item.path, item.status)


def read_file(item: FoundPath, defaults: Defaults, distrust: str) -> ParsedFile:
    """Hands the file to the reader for its kind."""
    path, kind = item.path, item.kind
    name = path[len(item.root) :].lstrip("/")
    file = TaskFile(item.root, path, name, distrust)
    try:
        if kind is PathKind.SCRIPT:
            parsed = read_script(file, defaults)
        elif kind is PathKind.RUN_PARTS_SCRIPT:
            parsed = read_run_parts_script(file, defaults)
        elif kind in (PathKind.CRONTAB, PathKind.SYSTEM_CRONTAB):
            parsed = CrontabReader(file, defaults, system=kind is PathKind.SYSTEM_CRONTAB).read()
        elif kind is PathKind.HOOK:
            parsed = _check_hook(path, distrust)
        elif kind is PathKind.BROKEN:
            raise UnusableFile(path, None, item.reason)
        else:
            return ParsedFile(ignored=item.reason or "only the scriptrunner.toml at the top of the task folder is read")
        if parsed.entries and not name.isprintable() and any(c < " " or "\ud800" <= c <= "\udfff" for c in name):
            raise UnusableFile(path, None, "its name holds a control character, or is not UTF-8; rename it")
    except UnusableFile as error:
        return ParsedFile(problems=[error.problem])
    return parsed


def _check_hook(path: str, distrust: str) -> ParsedFile:
    if distrust:
        raise UnusableFile(path, None, distrust)
    if os.path.basename(path) == ".env":
        read_env(path)
        return ParsedFile(ignored="not a task, but the tasks get its variables")
    message = Script(path).encoding_error()
    problems = [problem(path, 1, message)] if message else []
    return ParsedFile(problems=problems, ignored="not a task, but a hook for the tasks")
