"""Builds a task from its written tags, whichever kind of file they came from."""

import glob
import os
import pwd
import re
import time
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from runner.catalog.exception_files import names_a_file, read_exceptions, read_exceptions_file
from runner.catalog.header import tags
from runner.catalog.header.comments import Header, HeaderError, WrittenTag
from runner.catalog.header.default_tags import ADDING_FIELDS, item_name, takes_default
from runner.catalog.header.misplaced_tags import malformed_tags, unknown_tag, unread_schedules
from runner.catalog.header.tags import BY_NAME, DECLARING_TAGS, LOOP_FIELDS, TRIGGER_FIELDS, Tag
from runner.catalog.parsed_file import Defaults, ParsedFile
from runner.config import values
from runner.config.files import NOT_UTF8, UnusableFile, current_signature, problem
from runner.config.paths import absolute
from runner.model.patterns import lazy_pattern
from runner.model.seen_file import FILE_KEY
from runner.model.task import CRON_ORIGINS, STEP_FIELDS, Entry, Origin, Problem, Source, TaskSpec, Timing
from runner.model.trigger import Trigger
from runner.schedule.durations import parse_duration
from runner.schedule.expressions import ASAP, MANUAL, REBOOT
from runner.schedule.timeline import next_time
from runner.schedule.wallclock import parse_moment

MAX_TAGS = 1000
USERS_FILE = "/etc/passwd"

_CONTROL = lazy_pattern(r"[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SECOND_TAG = lazy_pattern(r"(?<!\S)@([\w-]+)")


class SpecBuilder:
    """Builds one task's Entry. `base` is the folder that its relative paths start from."""

    def __init__(self, name: str, source: Source, base: str, parsed: ParsedFile, **preset: Any) -> None:
        self.name, self.source, self.base, self.parsed = name, source, base, parsed
        group, _, title = name.rpartition("/")
        self.preset = {"title": title, "group": group, **preset}  # By field: defaults for this kind of task.
        self.given: dict[str, Any] = {}  # By field: the values of the tags.
        self.written: dict[str, WrittenTag] = {}  # By field: the first tag that set it.
        self._input_tags: dict[str, WrittenTag] = {}  # By variable.
        self.problems: list[Problem] = []
        self.fatal = False

    def finish(self, header: Header, defaults: Defaults) -> None:
        """Adds the entry to the parsed file."""
        self._add_errors(header.errors)
        written = header.tags
        if self.source.origin in CRON_ORIGINS and not header.declares_task:
            written = [tag for tag in written if tag.key != "input"]  # There it only documents the script.
        if overrides := defaults.overrides.get(self.name):
            replaced = {tag.known for tag in overrides} - {None, BY_NAME["env"]}
            written = [tag for tag in written if tag.known not in replaced] + overrides
        self._apply(written, header)
        spec = self._spec(defaults)
        if spec.is_loop and not self.problems and self.given.keys().isdisjoint(LOOP_FIELDS):
            self._add_errors(unread_schedules(header))  # A mistake must never turn a nightly job into a loop.
        if header.prose and self.source.origin is Origin.SCRIPT and not self.problems:
            self._add_errors(malformed_tags(header))
        if defaults.tags:
            defaulted = self._apply_defaults(spec, defaults.tags)
            spec = self._spec(defaults)._replace(defaulted=defaulted)
        self._check(spec)
        if spec.upstream:
            self.parsed.step_tags[self.name] = {name: self.written[name] for name in STEP_FIELDS if getattr(spec, name)}
        # Last good settings must not keep a task running that its header now turns off.
        ended = spec.timing.last is not None and spec.timing.last < time.time() * 1000
        fatal = bool(self.problems) and (self.fatal or not spec.enabled or ended)
        self.parsed.entries.append(Entry(spec, tuple(dict.fromkeys(self.problems)), fatal))

    def problems_in(self, given: list[WrittenTag]) -> list[Problem]:
        """What is wrong with these tags whichever task has them."""
        self._apply(given, Header())
        self._spec(Defaults("UTC", "", {}))
        return self.problems

    def _apply_defaults(self, spec: TaskSpec, given: Iterable[WrittenTag]) -> tuple[str, ...]:
        """Returns the value for TaskSpec.defaulted."""
        own = self.given.keys() | {name for name in ("group", "user", "cwd", "lock", "jitter") if self.preset.get(name)}
        variables = dict(self.source.variables)
        own |= {"timezone"} if variables.get("CRON_TZ") else set()
        defaulted = []
        for written in given:
            if not ((tag := written.known) and takes_default(spec, tag.field, own)):
                continue
            before = self.given.get(tag.field, ())
            self._apply([written], Header())
            if tag.field not in ADDING_FIELDS:
                defaulted.append(tag.name)
                continue
            added = self.given.get(tag.field, ())[len(before) :]
            taken = {*map(item_name, before), *(variables if tag.field == "env" else ())}
            added = tuple(item for item in added if item_name(item) not in taken)
            self.given[tag.field] = before + added
            defaulted += [f"{tag.name} {item_name(item)}" for item in added]
        return tuple(defaulted)

    def _apply(self, given: list[WrittenTag], header: Header) -> None:
        if len(given) > MAX_TAGS:
            self._reject(given[MAX_TAGS], f"a task may have {MAX_TAGS} tags; remove some")
        for written in given[:MAX_TAGS]:
            if tag := written.known:
                try:
                    self._set(tag, written, self._parse(tag, written))
                except ValueError as error:
                    self._reject(written, _explain(tag, written, str(error)), tag.stops_on_error)
            elif tag := tags.suggest_tag(written.name):
                guess = _spelled(written._replace(name=_toml_key(tag) if written.table else tag.name))
                kind = "key" if written.table else "tag"
                self._reject(written, f"unknown {kind} {_spelled(written)}; did you mean {guess}?", tag.stops_on_error)
            elif written.table:
                self._reject(written, f"unknown key {written.name}; the keys are the tags' names, such as retry_delay")
            elif not tags.is_documentation(written.name):
                if self.source.origin not in CRON_ORIGINS:
                    self._reject(written, unknown_tag(written.name))
                elif header.declares_task:  # Files that come from cron must run unchanged.
                    self._warn(written, unknown_tag(written.name))

    def _parse(self, tag: Tag, written: WrittenTag) -> Any:
        value = written.value
        if isinstance(value, str):
            return self._parse_text(tag, written, value.strip())
        if isinstance(value, dict) and tag.field == "env":
            return tuple((tags.variable_name(name), _checked_text(text)) for name, text in value.items())
        if isinstance(value, list) and tag.field in ("args", "interpreter"):
            return tuple(map(_checked_text, value))
        if isinstance(value, dict) or not tag.many:
            raise ValueError(f"it takes no {'mapping' if isinstance(value, dict) else 'list'}; give one value")
        if not value and tag.field in ("schedules", "on_file", *STEP_FIELDS):
            raise ValueError("the list is empty; give it a value, or use the schedule manual")
        return tuple(part for text in value for part in self._parse_text(tag, written, text.strip()))

    def _parse_text(self, tag: Tag, written: WrittenTag, text: str) -> Any:
        if not _checked_text(text):
            if tag.bare is None:
                raise ValueError("it needs a value")
            text = tag.bare
        name = written.key
        if name in DECLARING_TAGS and text.lower() == "false":
            self.fatal = True
            raise ValueError("it takes a title; to turn this off, set enabled to false")
        if "@" in text and not written.table and tag.field not in ("description", "args", "env", "inputs"):
            for other in _SECOND_TAG.findall(text):
                if second := BY_NAME.get(tags.normalize(other)) or (name == "task" and tags.suggest_tag(other)):
                    self.fatal |= second.stops_on_error
                    raise ValueError(f"@{other} is on the same line; give each tag a line of its own")
        if tag.field == "exceptions":
            return self._exceptions(written, text)
        if name.startswith("howlong"):
            return parse_duration(text, bare_ms=True)
        return tag.parse(f"every {text}" if name == "every" and text[:6].lower() != "every " else text)

    def _exceptions(self, written: WrittenTag, text: str) -> tuple[str, ...]:
        folder = os.path.dirname(written.table) if written.table else self.base
        if not names_a_file(text, folder):
            return read_exceptions(text)
        path = absolute(values.with_tilde(text), folder)
        self.parsed.inputs[path] = current_signature(path)
        try:
            return tuple(read_exceptions_file(path))
        except UnusableFile as error:
            raise ValueError(str(error)) from None

    def _set(self, tag: Tag, written: WrittenTag, value: Any) -> None:
        for declared in value if tag.field == "inputs" else ():
            if declared.variable in self._input_tags:
                raise ValueError(f"another input is {declared.variable} too; rename or remove one of the two")
            self._input_tags[declared.variable] = written
        if tag.field not in self.given:
            self.given[tag.field], self.written[tag.field] = value, written
        elif tag.many:
            self.given[tag.field] += value
        elif tag.field == "description":
            self.given[tag.field] += " " + value
        elif self.given[tag.field] != value:
            raise ValueError(f"it is already set on line {self.written[tag.field].line}; keep one of the two")

    def _spec(self, defaults: Defaults) -> TaskSpec:
        given = self.given
        fields = {"timezone": defaults.timezone, "cwd": defaults.cwd, **self.preset, **given}
        if "listener" in given:
            fields["listener"] = True
        fields["title"] = given.get("title") or given.get("listener") or self.preset["title"]
        if "sleep_before" in given:
            fields.setdefault("sleep_after", 0)
        if "env" in given:
            fields["env"] = tuple(dict(given["env"]).items())
        for declared in given.get("inputs", ()):  # @secret may name an input as a payload has it, or by its variable.
            names = declared.name, declared.variable
            if any(name in given.get("secrets", ()) for name in names):
                fields["secrets"] = tuple(dict.fromkeys(fields["secrets"] + names))
        if "cwd" in given:
            fields["cwd"] = self._path("cwd", given["cwd"])
        if "env_files" in given:
            fields["env_files"] = tuple(self._path("env_files", path) for path in given["env_files"])
        if "on_file" in given:
            fields["on_file"] = tuple(self._path("on_file", pattern) for pattern in given["on_file"])
        if "webhook" in given:
            fields["secrets"] = tuple(dict.fromkeys((*given.get("secrets", ()), given["webhook"])))
        if (words := given.get("interpreter")) and "/" in words[0]:
            fields["interpreter"] = (self._path("interpreter", words[0]), *words[1:])
        if not given.keys().isdisjoint(STEP_FIELDS):
            fields["sets_overlap"] = "overlap" in given
            if "schedules" not in given:
                fields.pop("schedules", None)
        triggers = _triggers(tuple(fields))
        zone = fields.pop("timezone")
        first = self._moment("first", fields.pop("first"), zone) if "first" in fields else None
        last = self._moment("last", fields.pop("last"), zone) if "last" in fields else None
        timing = _timing(fields.pop("schedules", ()), zone, first, last, fields.pop("exceptions", ()))
        return TaskSpec(self.name, self.source, triggers=triggers, timing=timing, **fields)

    def _path(self, field: str, path: str) -> str:
        path = values.with_tilde(path)
        if path == "~" or path.startswith("~/"):
            path = f"~{self.given.get('user') or self.preset.get('user', '')}{path[1:]}"
        table = self.written[field].table
        folder = os.path.dirname(table) if table else self.base
        return absolute(path, glob.escape(folder) if field == "on_file" else folder)

    def _moment(self, field: str, text: str, zone: str) -> int | None:
        try:
            return parse_moment(text, zone, end_of_day=field == "last")
        except ValueError as error:
            self._reject(self.written[field], f"{_spelled(self.written[field])}: {error}", field == "last")
            return None

    def _check(self, spec: TaskSpec) -> None:
        timing = spec.timing
        if spec.listener:
            for written in self._tags_for(name for name in TRIGGER_FIELDS if name != "listener"):
                self._reject(written, f"a listener is started by events; remove {_spelled(written)}")
        elif spec.allow or spec.deny:
            for written in self._tags_for(("allow", "deny")):
                self._reject(written, f"{_spelled(written)} is for listeners; write @listener in place of @task")
        if timing.first is not None and timing.last is not None and timing.first > timing.last:
            self._reject(self.written["last"], "@until is before @from; correct one of them", fatal=True)
        if spec.inputs and set(timing.schedules) - {MANUAL}:
            for declared in (declared for declared in spec.inputs if declared.is_required):
                fix = f"add a default, as in {declared.name}=VALUE, or remove the schedule"
                message = f"the input {declared.name} is required, and a schedule gives it no value; {fix}"
                self._reject(self._input_tags[declared.variable], message)
        for declared in spec.inputs if spec.on_file else ():
            if declared.is_required and declared.name != FILE_KEY:
                message = f"the input {declared.name} is required, and a file gives it no value; add a default"
                self._reject(self._input_tags[declared.variable], message)
        if spec.user:
            self._check_user(spec.user)
        if self.problems:
            return
        if not spec.is_loop:
            for written in self._tags_for(LOOP_FIELDS):
                self._warn(written, f"{_spelled(written)} is for loops, and has no effect here; remove it")
        for pattern in spec.on_file:
            below = pattern.removeprefix(glob.escape(self.source.root))
            if below != pattern and below[0] == "/" and not re.search("/[._][^/]*/", below):
                cause = "@onFile is inside the task folder, where a script that is dropped becomes a task"
                self._warn(self.written["on_file"], f"{cause}; use a folder outside it, or one such as _inbox")
        now = int(time.time() * 1000)
        if timing.last is not None and timing.last < now:
            self._warn(self.written["last"], "@until has passed, so the task no longer starts")
        elif timing.last is not None or timing.exceptions or any(text.startswith("once") for text in timing.schedules):
            by_clock = any(text not in (MANUAL, REBOOT, ASAP) for text in timing.schedules)
            if by_clock and next_time(timing, now) is None:
                self._warn(self._tags_for(("last", "exceptions", "schedules"))[0], "its schedule has no time left")

    def _check_user(self, user: str) -> None:
        written = self.written.get("user") or WrittenTag("user", user, self.source.line)
        try:
            account = pwd.getpwnam(user)
        except (KeyError, ValueError):
            self.parsed.inputs[USERS_FILE] = current_signature(USERS_FILE)
            message = f"there is no user {user} on this host; create the user, or correct the name"
            self._reject(written, message, fatal=True)
        else:
            if os.geteuid() not in (0, account.pw_uid):
                self._warn(written, f"only root can run this as {user}; its runs fail unless the runner is root")

    def _tags_for(self, fields: Iterable[str]) -> list[WrittenTag]:
        return [self.written[name] for name in fields if name in self.written]

    def _reject(self, written: WrittenTag, message: str, fatal: bool = False) -> None:
        self._add_errors([HeaderError(written.line, message, fatal)], written.table)

    def _add_errors(self, errors: Iterable[HeaderError], file: str = "") -> None:
        for error in errors:
            self.problems.append(problem(file or self.source.file, error.line, error.message))
            self.fatal |= error.fatal

    def _warn(self, written: WrittenTag, message: str) -> None:
        self.parsed.warn(written.table or self.source.file, written.line, message)


@lru_cache(maxsize=256)
def _triggers(fields: tuple[str, ...]) -> tuple[Trigger, ...]:
    return tuple({trigger: None for name, trigger in TRIGGER_FIELDS.items() if name in fields}) or (Trigger.LOOP,)


@lru_cache(maxsize=256)  # Tasks with the same timing share one object.
def _timing(
    schedules: tuple[str, ...], zone: str, first: int | None, last: int | None, exceptions: tuple[str, ...]
) -> Timing:
    return Timing(tuple(dict.fromkeys(schedules)), zone, first, last, tuple(dict.fromkeys(exceptions)))


def _checked_text(text: str) -> str:
    if "\ufffd" in text:
        raise ValueError(f"the value {NOT_UTF8}")
    if not text.isprintable() and _CONTROL.search(text):
        raise ValueError("the value holds a control character; remove it")
    return text


def _explain(tag: Tag, written: WrittenTag, cause: str) -> str:
    if cause.startswith("schedule "):
        return cause
    has_fix = ";" in cause or ": write" in cause
    example = f"{_toml_key(tag)} = {values.unquote(tag.example)!r}" if written.table else f"@{tag.name} {tag.example}"
    return f"{_spelled(written)}: {cause}" + ("" if has_fix else f"; for example, {example}")


def _spelled(written: WrittenTag) -> str:
    return written.name if written.table else f"@{written.name}"


def _toml_key(tag: Tag) -> str:
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), tag.name)
