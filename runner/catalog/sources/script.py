"""Reads a script: what runs it, whether it can run as saved, and the task that its header makes of it."""

import os
import re
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import replace
from importlib.util import decode_source

from runner.catalog.header.comments import MAX_HEADER_BYTES, Header, read_header
from runner.catalog.header.misplaced_tags import below_header
from runner.catalog.header.tags import BY_NAME, DECLARING_TAGS, LOOP_FIELDS, suggest_tag
from runner.catalog.parsed_file import Defaults, ParsedFile, TaskFile
from runner.catalog.sources.class_detection import defines_task_class, seems_to_define_task_class
from runner.catalog.spec_builder import SpecBuilder
from runner.config.files import UnusableFile, problem, read_start, unix_lines
from runner.model.file_signature import content_part, signature
from runner.model.hashes import blake2b
from runner.model.patterns import lazy_pattern
from runner.model.task import Entry, Origin, Source, TaskSpec, is_python
from runner.schedule.expressions import DEBIAN_TIMES

MAX_SCRIPT_BYTES = 4 << 20  # The rest may be an appended archive, and is not read.

_SHELL = lazy_pattern(r"(?:^|[/ ])(?:ba|da|a|k|mk|z)?sh(?: |$)")
_DEPENDENCIES = lazy_pattern(r"(?m)^# /// script\n((?:#(?! ///(?: script)?$)(?: .*)?\n)*+)# ///$")
_DEPENDENCIES_START = lazy_pattern(r"(?m)^# /// script\n(?!# ///$)")
_NOT_A_SCRIPT = "not a script: it is no .py or .sh file, and has no #! line"


class Script:
    """The start of a file, and what kind of program it is."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.data, self.status = read_start(path, MAX_SCRIPT_BYTES)
        self.binary = b"\0" in self.data[:80] or self.data.startswith((b"\xff\xfe", b"\xfe\xff"))
        self.text = "" if self.binary else self._decode()
        first_line = self.text[:4096].partition("\n")[0]
        self.shebang = tuple(first_line[2:].strip().split(None, 1)) if first_line.startswith("#!") else ()
        program, extension = " ".join(self.shebang), path[-3:].lower()
        self.shell = bool(_SHELL.search(program)) if program else extension == ".sh"
        self.python = not self.shell and is_python(path, self.shebang)

    def _decode(self) -> str:
        if not self.data.isascii() and b"coding" in self.data[:400]:
            with suppress(SyntaxError, ValueError, LookupError):
                return decode_source(self.data)
        return unix_lines(self.data.removeprefix(BOM_UTF8).decode(errors="replace"))

    def source(self, origin: Origin, root: str, parsed: ParsedFile, file: str = "", line: int | None = None) -> Source:
        status, folders = self.status, [self.path.rpartition("/")[0], root]
        block = _DEPENDENCIES.search(self.text) if "# /// script" in self.text else None
        return Source(
            origin,
            root,
            file or self.path,
            line,
            script=self.path,
            shebang=self.shebang,
            resident=self.python and defines_task_class(self.text, folders, parsed.inputs),
            inline_dependencies=re.sub(r"(?m)^# ?", "", block[1]) if block else "",
            fingerprint=blake2b(self.data, digest_size=16, salt=b"%d" % status.st_size).hexdigest(),
            stamp=content_part(signature(status)),
        )

    def encoding_error(self) -> str:
        """Why it cannot run as it was saved. Empty if it can."""
        if "\0" in "".join(self.shebang) or "\ufffd" in "".join(self.shebang):
            return "the #! line is not UTF-8 text; type it again"
        if not self.shell:
            return ""
        if self.data.startswith(BOM_UTF8):
            return "a shell cannot read the byte order mark (BOM); save it as UTF-8 without BOM"
        # A here-document may hold a few CRs on purpose.
        returns = self.data.count(b"\r", 0, MAX_HEADER_BYTES)
        if returns and (re.match(rb"[^\n]*\r", self.data) or returns * 2 > self.data.count(b"\n", 0, MAX_HEADER_BYTES)):
            return "a shell cannot run Windows line ends (CRLF); save it with LF, or use dos2unix"
        return ""


def read_script(file: TaskFile, defaults: Defaults) -> ParsedFile:
    path = file.path
    by_extension = path[-3:].lower() in (".py", ".sh")
    try:
        if not by_extension and (reason := _not_a_script(path)):
            return ParsedFile(ignored=reason)
        script = Script(path)
    except UnusableFile as error:
        return ParsedFile(problems=[error.problem]) if by_extension else ParsedFile(ignored=error.problem.message)
    if script.binary:
        return ParsedFile(problems=[problem(path, None, "is binary or UTF-16; save it as UTF-8 text")])
    header = read_header(script.text, shell=script.shell)
    if not (by_extension or script.shebang or any(tag.key == "interpreter" for tag in header.tags)):
        return ParsedFile(ignored=_NOT_A_SCRIPT + ("; add one, or an @interpreter" if header.declares_task else ""))
    undeclared = None if header.declares_task else _undeclared(script, header)
    if undeclared and not undeclared.warnings and not any(tag.known for tag in header.tags):
        return undeclared
    parsed = ParsedFile()
    source = script.source(Origin.SCRIPT, file.root, parsed)
    if not undeclared:
        _add_file_errors(header, script, source, file.distrust)
        SpecBuilder(file.name, source, path.rpartition("/")[0], parsed).finish(header, defaults)
        return parsed
    line = next((tag.line for tag in header.tags), None)
    errors = undeclared.warnings or [problem(path, line, "its header has tags but no @task; add that, or remove them")]
    group, _, title = file.name.rpartition("/")
    entry = Entry(TaskSpec(file.name, source, title, group=group), tuple(errors), fatal=True)
    # Unlike `@user` or `@timeout`, tags that say when to run are unlikely to be some other tool's documentation.
    if any(tag.known and (tag.known.trigger or tag.known.field in LOOP_FIELDS) for tag in header.tags):
        return ParsedFile(entries=[entry])
    return replace(undeclared, ignored_tasks=[entry])


def read_run_parts_script(file: TaskFile, defaults: Defaults) -> ParsedFile:
    """An executable of cron.daily or a sibling. It needs no header, and may be a compiled program."""
    script, parsed = Script(file.path), ParsedFile()
    if not script.shebang and not script.binary:
        script.shebang, script.shell = ("/bin/sh",), True
    folder = os.path.dirname(file.path)
    period = folder.rpartition(".")[2]
    preset = {"cwd": "/", "lock": os.path.dirname(file.name) or f"cron.{period}", "schedules": (DEBIAN_TIMES[period],)}
    header, source = read_header(script.text, shell=script.shell), script.source(Origin.RUN_PARTS, file.root, parsed)
    _add_file_errors(header, script, source, file.distrust)
    SpecBuilder(file.name, source, folder, parsed, **preset).finish(header, defaults)
    return parsed


def _add_file_errors(header: Header, script: Script, source: Source, distrust: str) -> None:
    if message := script.encoding_error():
        header.add_error(1, message, fatal=True)
    may_be_unclosed = script.python and not source.inline_dependencies
    if may_be_unclosed and (start := _DEPENDENCIES_START.search(script.text, 0, header.end)):
        message = "its `# /// script` block is not closed; end it with `# ///`, and start each line in it with `# `"
        header.add_error(script.text.count("\n", 0, start.start()) + 1, message)
    if distrust:
        header.add_error(None, distrust, fatal=True)
    if source.origin is Origin.SCRIPT or header.declares_task:
        for tag in below_header(script.text, header, python=script.python):
            message = f"@{tag.name} is below the header, where it is not read; move it above the first line of code"
            header.add_error(tag.line, message, BY_NAME[tag.key].stops_on_error)


def _not_a_script(path: str) -> str:
    start = read_start(path, 4096)[0].removeprefix(BOM_UTF8)
    if start.startswith(b"#!") or (b"\0" not in start and re.search(rb"(?i)@task|interpreter", start)):
        return ""
    if "cron" in os.path.basename(path).lower():
        return "not a script; if it is a crontab, name it crontab or NAME.crontab"
    return _NOT_A_SCRIPT


def _undeclared(script: Script, header: Header) -> ParsedFile | None:
    """Says why a script without @task is ignored. None if it was surely meant as a task, and so is a broken one."""
    known = [tag for tag in header.tags if tag.known and tag.key not in ("description", "group")]
    misspelt = [tag for tag in header.tags if suggest_tag(tag.name) in (BY_NAME["task"], BY_NAME["listener"])]
    mentioned = re.search("@(?i:task|listener)", script.text)
    below = below_header(script.text, header, python=script.python) if mentioned else []
    misplaced = [tag for tag in below if tag.key in DECLARING_TAGS]
    if (misspelt and known) or (misplaced and (known or len(below) > len(misplaced))):
        return None
    if misplaced and header.end > MAX_HEADER_BYTES:
        return None
    if misspelt:
        tag, reason = misspelt[0], f"no @task in its header; is @{misspelt[0].name} meant as that?"
    elif misplaced:
        tag = misplaced[0]
        reason = f"its @{tag.name} is below the header; move it above the first line of code"
    elif known:
        fix = "add that, or remove the tags if it is no task"
        tag, reason = known[0], f"its header has @{known[0].name} but no @task; {fix}"
    else:
        is_class = script.python and seems_to_define_task_class(script.text)
        hint = ", which a subclass of runner.Task or runner.Listener needs too" if is_class else ""
        return ParsedFile(ignored="no @task in its header" + hint)
    return ParsedFile(ignored=reason, warnings=[problem(script.path, tag.line, reason)])
