"""The table of tags. Headers, crontab comments, [tasks.NAME] and `show` all use it."""

import os
import re
import shlex
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from runner.catalog.environment.masking import shown_url
from runner.config import values
from runner.config.inputs import parse_declaration, show_declaration
from runner.config.toml_file import as_text
from runner.model.input import Input
from runner.model.job import MAX_PRIORITY
from runner.model.patterns import lazy_pattern
from runner.model.task import Catchup, Overlap, Pairs
from runner.model.trigger import Trigger
from runner.schedule.durations import format_duration, parse_duration
from runner.schedule.rates import format_rate, parse_rate

MAX_WORKERS = 1000
OPTION = None  # In place of a trigger: the tag starts no runs.


class Tag(NamedTuple):
    name: str
    trigger: Trigger | None  # It has no default, so that each new tag must say whether it starts runs.
    field: str  # The field of TaskSpec or Timing that it sets.
    parse: Callable[[str], Any]
    example: str
    show: Callable[[Any], str] = as_text
    aliases: tuple[str, ...] = ()
    many: bool = False  # It may repeat, and `parse` gives a tuple.
    bare: str | None = None  # What it means without a value. None: it needs one.
    stops_on_error: bool = False  # An error in it stops the task, even one that has last good settings.


@lru_cache(maxsize=4096)
def _schedule(text: str) -> tuple[str]:
    from runner.schedule.expressions import parse

    return (parse(text).text,)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _title(text: str) -> str:
    return "" if text.lower() == "true" else _one_line(text)


def _duration_or_none(text: str) -> int | None:
    return None if text.lower() in ("none", "never", "off") else parse_duration(text) or None


def _catchup(text: str) -> Catchup | int:
    if text[0] in "0123456789.":
        return parse_duration(text) or Catchup.SKIP
    try:
        return Catchup(text.lower())
    except ValueError:
        raise ValueError(f"{values.quote(text)} is none of {', '.join(Catchup)}, or a duration") from None


def _show_catchup(value: Catchup | int) -> str:
    return format_duration(value) if isinstance(value, int) else value.value


def _file_pattern(text: str) -> tuple[str]:
    """A folder with a slash at its end stands for all its files."""
    if re.search(r"\{.*,.*\}", text):
        raise ValueError("a pattern has no {a,b}; repeat the tag for each")
    if re.search(r"[*?].*(,\s*|\s)[~/*]", text):
        raise ValueError("it takes one pattern; repeat the tag for each")
    return (text + "*" if text.endswith("/") else text + "/*" if text.split("/")[-1] == "**" else text,)


def _force_stop(text: str) -> bool:
    """Lucee reads any number but 0 as true, and its manual shows `@forceStop 10000`."""
    return bool(text.strip("0")) if text.isascii() and text.isdigit() else values.boolean(text)


def _words(text: str) -> tuple[str, ...]:
    text = re.sub(r"(?<![^\s=])‘([^‘’]*)’", r"'\1'", re.sub("[“”„]", '"', text.replace("\xa0", " ")))
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise ValueError(f"{str(error).lower()}; quote it as for a shell") from None


def _interpreter(text: str) -> tuple[str, ...]:
    return (text,) if os.path.isabs(text) and os.path.isfile(text) else _words(text)


def _variables(text: str) -> Pairs:
    """One NAME=value, whose value may hold spaces; or several, if all their names are in capitals."""
    name, equals, value = (part.strip() for part in text.removeprefix("export ").partition("="))
    if not equals:
        raise ValueError("the value is not NAME=value")
    if re.search(r"\s[A-Z_][A-Z0-9_]*=", value):
        words = _words(f"{name}={value}")
        if len(words) > 1 and all(re.match("[A-Z_][A-Z0-9_]*=", word) for word in words):
            return tuple((word.partition("=")[0], word.partition("=")[2]) for word in words)
    return ((variable_name(name), values.unquote(value)),)


def _input(text: str) -> tuple[Input]:
    return (parse_declaration(text),)


def _names(check: Callable[[str], str]) -> Callable[[str], tuple[str, ...]]:
    return lambda text: tuple(map(check, values.comma_list(",".join(text.split()))))


def _duration_option(name: str, field: str, example: str, *aliases: str) -> Tag:
    return Tag(name, OPTION, field, parse_duration, example, format_duration, aliases)


variable_name = values.matching(r"[A-Za-z_][A-Za-z0-9_]*", "the name of a variable")
_module = values.matching(r"[^\W\d]\w*(\.[^\W\d]\w*)*", "the name of a module")
_host = values.matching(r"[\w.*?!\[\]-]+", "one glob on the host's name, or each")
_SCHEDULE_ALIASES = ("cron", "frequency", "every")

TAGS = (
    Tag("task", OPTION, "title", _title, '"Nightly backup"', bare=""),
    Tag("description", OPTION, "description", _one_line, "Copies the database", bare=""),
    Tag("group", OPTION, "group", str, "backups"),
    Tag("schedule", Trigger.SCHEDULE, "schedules", _schedule, "0 3 * * *", aliases=_SCHEDULE_ALIASES, many=True),
    Tag("timezone", OPTION, "timezone", values.zone, "Europe/Zurich"),
    Tag("from", OPTION, "first", str, "2030-03-01 09:00"),
    Tag("until", OPTION, "last", str, "2030-12-31", stops_on_error=True),
    Tag("except", OPTION, "exceptions", lambda text: (text,), "sun 02:00-04:00", many=True),
    Tag("workers", OPTION, "workers", values.whole_number(1, MAX_WORKERS), "4", aliases=("concurrentThreadCount",)),
    _duration_option("sleepBefore", "sleep_before", "5s", "howLongToSleepBeforeTheCall"),
    _duration_option("sleepAfter", "sleep_after", "30s", "howLongToSleepAfterTheCall"),
    _duration_option("sleepAfterError", "sleep_after_error", "5m", "howLongToSleepAfterTheCallWhenError"),
    _duration_option("stopWait", "stop_wait", "30s", "howLongToWaitForTaskOnStop"),
    Tag("forceStop", OPTION, "force_stop", _force_stop, "true", bare="true"),
    Tag("timeout", OPTION, "timeout", _duration_or_none, "10m", format_duration),
    Tag("overlap", OPTION, "overlap", lambda text: Overlap(values.choice(*Overlap)(text)), "queue"),
    Tag("catchup", OPTION, "catchup", _catchup, "all", _show_catchup),
    Tag("retries", OPTION, "retries", values.whole_number(0, 10_000), "3"),
    _duration_option("retryDelay", "retry_delay", "1m"),
    _duration_option("jitter", "jitter", "5m"),
    Tag("after", Trigger.AFTER, "after", values.comma_list, "backup.sh", many=True),
    Tag("needs", Trigger.AFTER, "needs", values.comma_list, "a.sh, b.sh", many=True),
    Tag("afterFailure", Trigger.AFTER, "after_failure", values.comma_list, "backup.sh", many=True),
    Tag("finally", Trigger.AFTER, "finally_", values.comma_list, "backup.sh", many=True),
    Tag("onFile", Trigger.FILE, "on_file", _file_pattern, "/inbox/*.csv", many=True),
    Tag("webhook", Trigger.WEBHOOK, "webhook", variable_name, "DEPLOY_SECRET", stops_on_error=True),
    Tag("lock", OPTION, "lock", values.label, "database"),
    Tag("queue", Trigger.QUEUE, "queue", values.label, "mail", bare="default"),
    Tag("priority", OPTION, "priority", values.whole_number(-MAX_PRIORITY, MAX_PRIORITY), "10"),
    Tag("rate", OPTION, "rate", parse_rate, "10/1m", format_rate),
    _duration_option("timeSlice", "time_slice", "2m"),
    Tag("host", OPTION, "host", lambda text: "each" if text.lower() == "each" else _host(text), "web-*"),
    Tag("args", OPTION, "args", _words, '--to "New York"', shlex.join),
    Tag("input", Trigger.INPUTS, "inputs", _input, "days:int=7  How far back", show_declaration, many=True),
    Tag("cwd", OPTION, "cwd", str, "/srv/shop"),
    Tag("env", OPTION, "env", _variables, "LEVEL=debug", "=".join, many=True),
    Tag("envFile", OPTION, "env_files", lambda text: (text,), "/etc/shop.env", many=True),
    Tag("secret", OPTION, "secrets", _names(variable_name), "API_TOKEN", many=True),
    Tag("user", OPTION, "user", values.matching(r"\w[\w.@$-]*", "the name of a user"), "nobody", stops_on_error=True),
    Tag("interpreter", OPTION, "interpreter", _interpreter, "python3 -O", shlex.join),
    Tag("memoryLimit", OPTION, "memory_limit", values.size, "500MB", values.format_size),
    Tag("nice", OPTION, "nice", values.whole_number(-20, 19), "10"),
    Tag("warm", OPTION, "warm", values.boolean, "false", bare="true"),
    Tag("preload", OPTION, "preload", _names(_module), "pandas", many=True),
    Tag("enabled", OPTION, "enabled", values.boolean, "false", bare="true", stops_on_error=True),
    Tag("notify", OPTION, "notify", values.urls, "ntfys://ntfy.example.org/ops", shown_url, many=True),
    Tag("alertAfter", OPTION, "alert_after", values.whole_number(1, 1_000_000), "3"),
    Tag("expectEvery", OPTION, "expect_every", _duration_or_none, "25h", format_duration),
    Tag("ping", OPTION, "ping", values.http_url, "https://example.org/ping/1", shown_url),
    Tag("listener", Trigger.LISTENER, "listener", _title, '"Audit"', bare=""),
    Tag("allow", OPTION, "allow", values.comma_list, "db/*, Backup*", many=True),
    Tag("deny", OPTION, "deny", values.comma_list, "heartbeat*", many=True),
)
TRIGGER_FIELDS = {tag.field: tag.trigger for tag in TAGS if tag.trigger}
DECLARING_TAGS = ("task", "listener")  # A script needs one of these to be a task.
LOOP_FIELDS = ("sleep_before", "sleep_after", "sleep_after_error")
TIMING_FIELDS = ("schedules", "timezone", "first", "last", "exceptions")


@lru_cache(maxsize=1024)
def normalize(name: str) -> str:
    """Tag names ignore case, `-` and `_`."""
    return name.lower().replace("-", "").replace("_", "")


BY_NAME = {normalize(name): tag for tag in TAGS for name in (tag.name, *tag.aliases)}

# Tags of documentation tools, which are not reported as unknown.
_DOCUMENTATION = lazy_pattern(
    "author|brief|bug|category|changelog|class|code|contact|copyright|created|date|deprecated|desc|details|email|"
    "endcode|examples?|exception|file|fileoverview|filename|flow|format|function|history|ingroup|internal|"
    "licen[cs]e|link|maintainer|modified|module|name|namespace|notes?|overview|owner|package|params?|private|"
    "project|public|raises?|remarks?|requires?|returns?|rtype|see|since|source|status|subpackage|summary|throws|"
    "title|todo|tscheck|tsnocheck|type|typedef|updated|url|usage|uses|var|version|warning|"
    # Those of Doxygen, JSDoc, PHPDoc, YARD, Epydoc and shdoc that may describe a whole file.
    "abstract|access|addtogroup|api|attention|authors|callback|credits?|defgroup|exitcode|exports|fixme|generated|"
    "global|homepage|ignore|import|inheritdoc|keywords?|mainpage|noargs|noflow|option|par|post|pre|preserve|property|"
    "purpose|ref|revision|sa|section|short|stderr|stdin|stdout|synopsis|tsexpecterror|tsignore|tutorial|yields?"
)
# For each tag, other words that people try for it.
_SYNONYMS = {
    "enabled": "disable disabled pause paused inactive active",
    "schedule": "hourly daily nightly midnight weekly monthly yearly annually reboot interval at when once manual",
    "retries": "retry maxretries attempts",
    "timezone": "tz zone crontz",
    "user": "runas username",
    "until": "expires enddate",
    "needs": "depends dependson",
    "afterfailure": "onfailure onerror",
    "cwd": "workdir workingdir workingdirectory chdir",
    "sleepafter": "sleep",
    "memorylimit": "memory",
    "rate": "ratelimit throttle",
    "env": "environment",
}


def is_documentation(name: str) -> bool:
    return bool(_DOCUMENTATION.fullmatch(normalize(name)))


@lru_cache(maxsize=1024)
def suggest_tag(name: str) -> Tag | None:
    """The tag for which an unknown name was probably meant."""
    if is_documentation(name):
        return None
    word = normalize(name)
    guess = next((tag for tag, words in _SYNONYMS.items() if word in words.split()), "")
    return BY_NAME.get(guess or values.close_match(word, BY_NAME))
