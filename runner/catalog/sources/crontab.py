"""Makes a task of each line of a crontab."""

import os
import pwd
import re
import shutil
from collections import Counter
from typing import Any

from runner.catalog.header.comments import MAX_HEADER_BYTES, Header, HeaderError, Line, WrittenTag, read_tags
from runner.catalog.header.tags import BY_NAME, suggest_tag
from runner.catalog.parsed_file import Defaults, ParsedFile, TaskFile
from runner.catalog.sources.crontab_lines import Comment, Job, Variable, split_input, split_lines
from runner.catalog.spec_builder import SpecBuilder
from runner.config import values
from runner.config.files import NOT_UTF8, UnusableFile, problem, read_text
from runner.config.paths import absolute
from runner.model.hashes import blake2b, sha256
from runner.model.patterns import lazy_pattern
from runner.model.task import CRON_PATH, MAIL_ONLY_FAILURES, Catchup, Origin, Overlap, Pairs, Source
from runner.schedule.cron import as_debian_reads
from runner.schedule.expressions import parse
from runner.schedule.zones import parse_zone

MAX_MEGABYTES = 1
MAX_JOBS = 10_000
MAX_VARIABLES = 200
MAX_COMMAND_BYTES = 32 * 1024
MAX_RANDOM_DELAY_MIN = 24 * 60  # Minutes, as in cronie.
_MACROS = ("@reboot", "@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly")
_PLAIN_WORD = lazy_pattern(r"[a-z_-]+|[\w/-]+\.[a-z]{1,4}")
# Commands that only prepare or guard a line's real work.
_PREAMBLE_COMMANDS = (
    "cd",
    "test",
    "[",
    "[[",
    "command",
    "if",
    "fi",
    "sleep",
    "export",
    "source",
    ".",
    "set",
    "umask",
    "perl",
)


def slug(command: str) -> str:
    """A short name made of the command's program, plain words and paths. Other words may be passwords."""
    command = re.sub(r"""\$\([^()]*\)|`[^`]*`|(?<==)(?:"[^"]*"|'[^']*')""", "", command)
    steps = [step.split() for step in re.split(r"&&|\|\||;", re.sub(r"[(){}\"']", "", command))]
    steps = [step[1:] if step[0] in ("then", "else", "do") else step for step in steps if step]
    words: list[str] = []
    after_option = False
    for word in next((step for step in steps if step and step[0] not in _PREAMBLE_COMMANDS), steps[0] if steps else []):
        if re.match(r"\d?[<>|&#]", word):
            break
        after_option = after_option or word.startswith("-")
        is_path = re.match(r"(?:\.|~|\$\w+)?/", word)
        is_plain = _PLAIN_WORD.fullmatch(word) if words else not re.search("[=:@$]", word)
        if is_path or (is_plain and not after_option):
            words += re.findall(r"[A-Za-z0-9_]+", os.path.splitext(os.path.basename(word))[0])
        if words in (["echo"], ["printf"]):
            break
    return "-".join(words[:4])[:40].strip("-") or "job"


class CrontabReader:
    """`system` selects the format of cron.d, where each line names a user."""

    def __init__(self, file: TaskFile, defaults: Defaults, *, system: bool) -> None:
        self.file, self.path, self.defaults, self.system = file, file.path, defaults, system
        self.parsed = ParsedFile()
        self.variables: dict[str, str] = {}
        self.pairs: Pairs = ()  # The variables as one tuple, which the jobs share until the next is set.
        self.bad_variables: dict[str, HeaderError] = {}  # Each of these breaks the jobs below it.
        self.zone = defaults.timezone
        self.jitter = 0
        self.repeats: Counter[str] = Counter()

    def read(self) -> ParsedFile:
        comments: list[Line] = []
        for number, line in split_lines(read_text(self.path, MAX_MEGABYTES), system=self.system):
            if isinstance(line, Comment):
                comments.append((number, line.text[:MAX_HEADER_BYTES]))
                continue
            header = _tags_above(comments) if comments else Header()
            comments = []
            if isinstance(line, Job):
                self._add_job(number, line, header)
                continue
            if isinstance(line, Variable):
                self._set(number, line)
            elif line:
                form = "five time fields, a user and a command" if self.system else "five time fields and a command"
                fix = "remove `export`" if line.startswith("export ") else f"write {form}, NAME=value or a # comment"
                self._report(number, f"cron cannot read this line; {fix}")
            for tag in [tag for tag in header.tags if tag.known][:1] if not header.errors else []:
                message = f"@{tag.name} applies to no line; put the tags right above their line, with no gap"
                self.parsed.warn(self.path, tag.line, message)
        return self.parsed

    def _report(self, number: int, message: str) -> None:
        self.parsed.problems.append(problem(self.path, number, message))
        if len(self.parsed.problems) > 100:
            first_line = self.parsed.problems[0].line
            raise UnusableFile(self.path, first_line, "over 100 lines are not crontab lines; rename it")

    def _set(self, number: int, variable: Variable) -> None:
        name, value = variable
        self.bad_variables.pop(name, None)
        try:
            if "\ufffd" in name + value:
                raise ValueError(f"the line {NOT_UTF8}")
            if value.startswith(("“", "”", "„", "‘")):
                raise ValueError('the value is in curly quotes; use straight ones (")')
            if name == "CRON_TZ":
                self.zone = parse_zone(value).key if value else self.defaults.timezone
        except ValueError as error:
            self.bad_variables[name] = HeaderError(number, f"{name}: {error}")
        self.variables[name] = value
        if len(self.variables) > MAX_VARIABLES:
            message = f"sets more than the limit of {MAX_VARIABLES} variables; split the file"
            raise UnusableFile(self.path, number, message)
        self.pairs = ()
        if name == "RANDOM_DELAY":
            is_valid = bool(re.fullmatch("[0-9]{0,9}", value)) and int(value or 0) <= MAX_RANDOM_DELAY_MIN
            self.jitter = int(value or 0) * 60_000 if is_valid else 0
            if not is_valid:
                message = f"RANDOM_DELAY has no effect; write a number of minutes up to {MAX_RANDOM_DELAY_MIN}"
                self.parsed.warn(self.path, number, message)
        if name == "PATH" and re.search(r"\$|(?:^|:)~", value):
            message = "as under cron, $ and ~ are not expanded in PATH; write the folders out"
            self.parsed.warn(self.path, number, message)

    def _add_job(self, number: int, job: Job, header: Header) -> None:
        if len(self.parsed.entries) == MAX_JOBS:
            raise UnusableFile(self.path, number, f"has more than the limit of {MAX_JOBS:,} jobs; split the file")
        command, stdin = split_input(job.text[: MAX_COMMAND_BYTES + 1])
        title = slug(command[:1000])
        digest = sha256(f"{job.user} {' '.join(job.text.split())}".encode()).hexdigest()[:6]
        name = f"{self.file.name}/{title}-{digest}"
        self.repeats[name] += 1
        name += f"-{self.repeats[name]}" if self.repeats[name] > 1 else ""
        self.pairs = self.pairs or tuple(self.variables.items())
        source = Source(
            Origin.CRONTAB,
            self.file.root,
            self.path,
            number,
            command=command,
            stdin=stdin,
            variables=(*self.pairs, MAIL_ONLY_FAILURES) if job.mails_only_failures else self.pairs,
            fingerprint=self._fingerprint(header),
        )
        preset: dict[str, Any] = {"overlap": Overlap.ALLOW, "catchup": Catchup.SKIP}
        preset |= {"timezone": self.zone, "jitter": self.jitter}
        if home := self.variables.get("HOME"):
            preset["cwd"] = absolute(home, "/")
        preset |= {"title": title, "group": os.path.dirname(self.file.name)}
        builder = SpecBuilder(name, source, os.path.dirname(self.path), self.parsed, **preset)
        if error := self._fatal_error(job, command):
            header.add_error(number, error, fatal=True)
        else:
            builder.preset["user"] = job.user
            self._add_times(number, job, header)
        if self.file.distrust:
            header.add_error(None, self.file.distrust, fatal=True)
        header.errors += list(self.bad_variables.values())[:1]
        builder.finish(header, self.defaults)
        if stdin and re.search(r"""\+["']?$""", command):
            message = "as under cron, % ends the command and starts its input; write \\% for a percent sign"
            self.parsed.warn(self.path, number, message)

    def _fingerprint(self, header: Header) -> str:
        """A line with a title is identified by that, so that it keeps its history when its command is edited."""
        title = next((str(tag.value).split() for tag in header.tags if tag.key == "task"), None)
        return blake2b(ascii((self.file.name, title)).encode(), digest_size=16).hexdigest() if title else ""

    def _add_times(self, number: int, job: Job, header: Header) -> None:
        try:
            if re.search("[=:]", job.times):  # Part of the command was read as times, and may hold a password.
                raise ValueError("the line has too few time fields; write five before the command")
            times = as_debian_reads(job.times)
            header.tags.insert(0, WrittenTag("schedule", parse(times).text, number))
        except ValueError as error:
            header.add_error(number, str(error))
            return
        if times != job.times:
            message = f"as under cron, {values.quote(job.times)} runs as {values.quote(times)}; write what is meant"
            self.parsed.warn(self.path, number, message)

    def _fatal_error(self, job: Job, command: str) -> str:
        first, *rest = (job.user + " " + command).split(None, 1) or [""]
        if "\ufffd" in job.user + job.text:
            return f"the line {NOT_UTF8}"
        if len(job.text) > MAX_COMMAND_BYTES:
            return f"the command is longer than the limit of {MAX_COMMAND_BYTES // 1024} KB; move it into a script"
        if job.times[0] == "@" and job.times.lower() not in _MACROS:
            return f"cron knows no {job.times[:40]}; use five time fields, or {', '.join(_MACROS)}"
        if re.fullmatch(r"[*?][\d*/,-]*|\d+[,-][\d/,-]+", first) or (first.isdigit() and not self.system):
            if job.times[0] == "@":
                return f"{job.times} stands for all five time fields; remove it, or the times after it"
            return "the line has six time fields, and a crontab takes five; for seconds, use a script with a @schedule"
        if self.system and not (rest and re.fullmatch(r"\w[\w.@$-]*", first)):
            return "a line in cron.d needs a user between its times and its command; add one, such as root"
        if not first:
            return "the line has no command; add one"
        if command.startswith("-"):
            return "its command starts with an option that is not known here; remove it (only -n and -q are)"
        if not self.system and rest and self._is_user(first):
            return f"{first} is a user, so this line is in the system format; move it to a file in cron.d/"
        return ""

    def _is_user(self, word: str) -> bool:
        """Some users share their name with a program, as mail and sync do."""
        if not re.fullmatch(r"[a-z_][\w-]*", word) or word in _PREAMBLE_COMMANDS or word == "echo":
            return False
        try:
            pwd.getpwnam(word)
        except KeyError:
            return False
        return word == "root" or not shutil.which(word, path=self.variables.get("PATH", CRON_PATH))


def _tags_above(comments: list[Line]) -> Header:
    """Tags above a commented-out job, such as `# @daily job`, belong to that job and are left out."""
    job = re.compile(rf"\s*+-?(?:(?:[\d*][\d*/,-]*+\s++){{3}}\S++\s++\S++|{'|'.join(_MACROS)})(?!\S)")
    start = max((index + 1 for index, (_, text) in enumerate(comments) if job.match(text)), default=0)
    header = read_tags(comments[start:])
    # A remark such as `# @every 2 hours` must not add a schedule, and `# @nightly` must not stop the job.
    header.tags = [tag for tag in header.tags if tag.key == "schedule" or not _means_schedule(tag)]
    return header


def _means_schedule(tag: WrittenTag) -> bool:
    return (tag.known or suggest_tag(tag.name)) is BY_NAME["schedule"]
