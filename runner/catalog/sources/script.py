"""Reads a script: what runs it, whether it can run as saved, and the task that its header makes of it."""

import hashlib
import os
import re
from codecs import BOM_UTF8
from dataclasses import replace
from importlib.util import decode_source

from runner.catalog.header.comments import MAX_HEADER_BYTES, Header, HeaderError, read_header
from runner.catalog.header.misplaced_tags import below_header
from runner.catalog.header.tags import BY_NAME, LOOP_FIELDS, normalize, suggest_tag
from runner.catalog.sources.class_detection import defines_task_class, seems_to_define_task_class
from runner.catalog.spec_builder import Defaults, ParsedFile, SpecBuilder
from runner.config.files import UnusableFile, problem, read_start, unix_lines
from runner.model.file_signature import content_part, signature
from runner.model.task import Entry, Origin, Source, TaskSpec, is_python
from runner.schedule.expressions import DEBIAN_TIMES

MAX_SCRIPT_BYTES = 4 << 20  # Of a script. The rest may be a payload, and is not looked at.

_SHELL = re.compile(r"(?:^|[/ ])(?:ba|da|a|k|mk|z)?sh(?: |$)")
_DEPENDENCIES = re.compile(r"(?m)^# /// script\n((?:#(?! ///(?: script)?$)(?: .*)?\n)*+)# ///$")
_OPENING = re.compile(r"(?m)^# /// script\n(?!# ///$)")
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
            try:
                return decode_source(self.data)
            except (SyntaxError, ValueError, LookupError):
                pass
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
            fingerprint=hashlib.blake2b(self.data, digest_size=16, salt=b"%d" % status.st_size).hexdigest(),
            stamp=content_part(signature(status)),
        )

    def errors(self) -> list[HeaderError]:
        """Why it cannot run as it was saved."""
        if "\0" in "".join(self.shebang) or "\ufffd" in "".join(self.shebang):
            return [HeaderError(1, "the #! line is not UTF-8 text; type it again", True)]
        if not self.shell:
            return []
        if self.data.startswith(BOM_UTF8):
            return [HeaderError(1, "a shell cannot read the byte order mark (BOM); save it as UTF-8 without BOM", True)]
        # A here-document may hold a few of them on purpose.
        returns = self.data.count(b"\r", 0, MAX_HEADER_BYTES)
        if returns and (re.match(rb"[^\n]*\r", self.data) or returns * 2 > self.data.count(b"\n", 0, MAX_HEADER_BYTES)):
            return [
                HeaderError(1, "a shell cannot run Windows line ends (CRLF); save it with LF, or use dos2unix", True)
            ]
        return []


def read_script(root: str, path: str, name: str, defaults: Defaults, distrust: str) -> ParsedFile:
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
    if not (by_extension or script.shebang or any(normalize(tag.name) == "interpreter" for tag in header.tags)):
        return ParsedFile(ignored=_NOT_A_SCRIPT + ("; add one, or an @interpreter" if header.declares_task else ""))
    undeclared = None if header.declares_task else _undeclared(script, header)
    if undeclared and not undeclared.warnings and not any(normalize(tag.name) in BY_NAME for tag in header.tags):
        return undeclared
    parsed = ParsedFile()
    group, _, title = name.rpartition("/")
    source = script.source(Origin.SCRIPT, root, parsed)
    if not undeclared:
        builder = SpecBuilder(name, source, path.rpartition("/")[0], parsed, title=title, group=group)
        _finish(builder, script, header, defaults, distrust)
        return parsed
    line = next((tag.line for tag in header.tags), None)
    errors = undeclared.warnings or [problem(path, line, "its header has tags but no @task; add that, or remove them")]
    entry = Entry(
        TaskSpec(name, source, title, group=group),
        tuple(errors),
        fatal=True,
    )
    if any(_says_when(tag.name) for tag in header.tags):
        return ParsedFile(entries=[entry])
    return replace(undeclared, ignored_tasks=[entry])


def _says_when(name: str) -> bool:
    """Unlike `@user` or `@timeout`, these tags are unlikely to be some other tool's documentation."""
    tag = BY_NAME.get(normalize(name))
    return tag is not None and (tag.trigger is not None or tag.field in LOOP_FIELDS)


def read_run_parts_script(root: str, path: str, name: str, defaults: Defaults, distrust: str) -> ParsedFile:
    """An executable of cron.daily or a sibling. It needs no header, and may be a compiled program."""
    script, parsed = Script(path), ParsedFile()
    if not script.shebang and not script.binary:
        script.shebang, script.shell = ("/bin/sh",), True
    folder, title = os.path.split(path)
    period = folder.rpartition(".")[2]
    group = name.rpartition("/")[0]
    preset = {"cwd": "/", "lock": group or f"cron.{period}", "schedules": (DEBIAN_TIMES[period],)}
    source = script.source(Origin.RUN_PARTS, root, parsed)
    builder = SpecBuilder(name, source, folder, parsed, title=title, group=group, **preset)
    _finish(builder, script, read_header(script.text, shell=script.shell), defaults, distrust)
    return parsed


def _finish(builder: SpecBuilder, script: Script, header: Header, defaults: Defaults, distrust: str) -> None:
    header.errors += script.errors()
    if (
        script.python
        and not builder.source.inline_dependencies
        and (start := _OPENING.search(script.text, 0, header.end))
    ):
        message = "its `# /// script` block is not closed; end it with `# ///`, and start each line in it with `# `"
        header.errors.append(HeaderError(script.text.count("\n", 0, start.start()) + 1, message, False))
    if distrust:
        header.errors.append(HeaderError(None, distrust, True))
    if builder.source.origin is Origin.SCRIPT or header.declares_task:
        for tag in below_header(script.text, header, python=script.python):
            message = f"@{tag.name} is below the header, where it is not read; move it above the first line of code"
            header.errors.append(HeaderError(tag.line, message, BY_NAME[normalize(tag.name)].stops_on_error))
    builder.finish(header, defaults)


def _not_a_script(path: str) -> str:
    start = read_start(path, 4096)[0].removeprefix(BOM_UTF8)
    if start.startswith(b"#!") or (b"\0" not in start and re.search(rb"(?i)@task|interpreter", start)):
        return ""
    if "cron" in os.path.basename(path).lower():
        return "not a script; if it is a crontab, name it crontab or NAME.crontab"
    return _NOT_A_SCRIPT


def _undeclared(script: Script, header: Header) -> ParsedFile | None:
    """What to say of a script without @task. Nothing, if it was surely meant to be a task: then it is a broken one."""
    known = [
        tag
        for tag in header.tags
        if normalize(tag.name) in BY_NAME and normalize(tag.name) not in ("description", "group")
    ]
    misspelt = [tag for tag in header.tags if suggest_tag(tag.name) in (BY_NAME["task"], BY_NAME["listener"])]
    mentioned = re.search("@(?i:task|listener)", script.text)
    below = below_header(script.text, header, python=script.python) if mentioned else []
    misplaced = [tag for tag in below if normalize(tag.name) in ("task", "listener")]
    if (misspelt and known) or (misplaced and (known or len(below) > len(misplaced))):
        return None
    if misplaced and header.end > MAX_HEADER_BYTES:
        return None
    if misspelt:
        tag, reason = misspelt[0], f"no @task in its header; is @{misspelt[0].name} meant as that?"
    elif misplaced:
        tag, reason = (
            misplaced[0],
            f"its @{misplaced[0].name} is below the header; move it above the first line of code",
        )
    elif known:
        fix = "add that, or remove the tags if it is no task"
        tag, reason = known[0], f"its header has @{known[0].name} but no @task; {fix}"
    elif script.python and seems_to_define_task_class(script.text):
        return ParsedFile(
            ignored="no @task in its header, which a subclass of runner.Task or runner.Listener needs too"
        )
    else:
        return ParsedFile(ignored="no @task in its header")
    return ParsedFile(ignored=reason, warnings=[problem(script.path, tag.line, reason)])
