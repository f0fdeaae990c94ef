"""Reads a script: what runs it, whether it can run as saved, and the task that its header makes of it."""

import hashlib
import os
import re
from codecs import BOM_UTF8
from dataclasses import replace
from importlib.util import decode_source

from runner.catalog.header.comments import MAX_HEADER, Fault, Header, read_header
from runner.catalog.header.misplaced_tags import below_header
from runner.catalog.header.tags import BY_NAME, LOOP_FIELDS, fold, meant
from runner.catalog.sources.class_detection import is_resident, looks_resident
from runner.catalog.spec_builder import Defaults, Findings, SpecBuilder
from runner.config.files import BadFile, problem, read_start, unix_lines
from runner.model.file_signature import content_part, signature
from runner.model.task import Entry, Origin, Source, TaskSpec, is_python
from runner.schedule.expressions import DEBIAN_TIMES

MAX_READ = 4 << 20  # Of a script. The rest may be a payload, and is not looked at.

_SHELL = re.compile(r"(?:^|[/ ])(?:ba|da|a|k|mk|z)?sh(?: |$)")
_DEPENDENCIES = re.compile(r"(?m)^# /// script\n((?:#(?! ///(?: script)?$)(?: .*)?\n)*+)# ///$")
_OPENING = re.compile(r"(?m)^# /// script\n(?!# ///$)")
_NOT_A_SCRIPT = "not a script: it is no .py or .sh file, and has no #! line"


class Script:
    """The start of a file, and what kind of program it is."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.data, self.status = read_start(path, MAX_READ)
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

    def source(self, origin: Origin, root: str, findings: Findings, file: str = "", line: int | None = None) -> Source:
        status, folders = self.status, [self.path.rpartition("/")[0], root]
        block = _DEPENDENCIES.search(self.text) if "# /// script" in self.text else None
        return Source(
            origin,
            root,
            file or self.path,
            line,
            script=self.path,
            shebang=self.shebang,
            resident=self.python and is_resident(self.text, folders, findings.depends),
            inline_dependencies=re.sub(r"(?m)^# ?", "", block[1]) if block else "",
            fingerprint=hashlib.blake2b(self.data, digest_size=16, salt=b"%d" % status.st_size).hexdigest(),
            stamp=content_part(signature(status)),
        )

    def faults(self) -> list[Fault]:
        """Why it cannot run as it was saved."""
        if "\0" in "".join(self.shebang) or "\ufffd" in "".join(self.shebang):
            return [Fault(1, "the #! line is not UTF-8 text; type it again", True)]
        if not self.shell:
            return []
        if self.data.startswith(BOM_UTF8):
            return [Fault(1, "a shell cannot read the byte order mark (BOM); save it as UTF-8 without BOM", True)]
        # A here-document may hold a few of them on purpose.
        returns = self.data.count(b"\r", 0, MAX_HEADER)
        if returns and (re.match(rb"[^\n]*\r", self.data) or returns * 2 > self.data.count(b"\n", 0, MAX_HEADER)):
            return [Fault(1, "a shell cannot run Windows line ends (CRLF); save it with LF, or use dos2unix", True)]
        return []


def read_script(root: str, path: str, name: str, defaults: Defaults, unsafe: str) -> Findings:
    by_extension = path[-3:].lower() in (".py", ".sh")
    try:
        if not by_extension and (reason := _not_a_script(path)):
            return Findings(ignored=reason)
        script = Script(path)
    except BadFile as error:
        return Findings(problems=[error.problem]) if by_extension else Findings(ignored=error.problem.message)
    if script.binary:
        return Findings(problems=[problem(path, None, "is binary or UTF-16; save it as UTF-8 text")])
    header = read_header(script.text, shell=script.shell)
    if not (by_extension or script.shebang or any(fold(tag.name) == "interpreter" for tag in header.tags)):
        return Findings(ignored=_NOT_A_SCRIPT + ("; add one, or an @interpreter" if header.declares_task else ""))
    undeclared = None if header.declares_task else _undeclared(script, header)
    if undeclared and not undeclared.warnings and not any(fold(tag.name) in BY_NAME for tag in header.tags):
        return undeclared
    findings = Findings()
    group, _, title = name.rpartition("/")
    source = script.source(Origin.SCRIPT, root, findings)
    if not undeclared:
        draft = SpecBuilder(name, source, path.rpartition("/")[0], findings, title=title, group=group)
        _finish(draft, script, header, defaults, unsafe)
        return findings
    line = next((tag.line for tag in header.tags), None)
    faults = undeclared.warnings or [problem(path, line, "its header has tags but no @task; add that, or remove them")]
    entry = Entry(
        TaskSpec(name, source, title, group=group),
        tuple(faults),
        fatal=True,
    )
    if any(_says_when(tag.name) for tag in header.tags):
        return Findings(entries=[entry])
    return replace(undeclared, lapsed=[entry])


def _says_when(name: str) -> bool:
    """Unlike `@user` or `@timeout`, these tags are unlikely to be some other tool's documentation."""
    tag = BY_NAME.get(fold(name))
    return tag is not None and (tag.trigger is not None or tag.field in LOOP_FIELDS)


def read_part(root: str, path: str, name: str, defaults: Defaults, unsafe: str) -> Findings:
    """An executable of cron.daily or a sibling. It needs no header, and may be a compiled program."""
    script, findings = Script(path), Findings()
    if not script.shebang and not script.binary:
        script.shebang, script.shell = ("/bin/sh",), True
    folder, title = os.path.split(path)
    period = folder.rpartition(".")[2]
    group = name.rpartition("/")[0]
    preset = {"cwd": "/", "lock": group or f"cron.{period}", "schedules": (DEBIAN_TIMES[period],)}
    source = script.source(Origin.RUN_PARTS, root, findings)
    draft = SpecBuilder(name, source, folder, findings, title=title, group=group, **preset)
    _finish(draft, script, read_header(script.text, shell=script.shell), defaults, unsafe)
    return findings


def _finish(draft: SpecBuilder, script: Script, header: Header, defaults: Defaults, unsafe: str) -> None:
    header.faults += script.faults()
    if (
        script.python
        and not draft.source.inline_dependencies
        and (start := _OPENING.search(script.text, 0, header.end))
    ):
        message = "its `# /// script` block is not closed; end it with `# ///`, and start each line in it with `# `"
        header.faults.append(Fault(script.text.count("\n", 0, start.start()) + 1, message, False))
    if unsafe:
        header.faults.append(Fault(None, unsafe, True))
    if draft.source.origin is Origin.SCRIPT or header.declares_task:
        for tag in below_header(script.text, header, python=script.python):
            message = f"@{tag.name} is below the header, where it is not read; move it above the first line of code"
            header.faults.append(Fault(tag.line, message, BY_NAME[fold(tag.name)].vital))
    draft.finish(header, defaults)


def _not_a_script(path: str) -> str:
    start = read_start(path, 4096)[0].removeprefix(BOM_UTF8)
    if start.startswith(b"#!") or (b"\0" not in start and re.search(rb"(?i)@task|interpreter", start)):
        return ""
    if "cron" in os.path.basename(path).lower():
        return "not a script; if it is a crontab, name it crontab or NAME.crontab"
    return _NOT_A_SCRIPT


def _undeclared(script: Script, header: Header) -> Findings | None:
    """What to say of a script without @task. Nothing, if it was surely meant to be a task: then it is a broken one."""
    known = [tag for tag in header.tags if fold(tag.name) in BY_NAME and fold(tag.name) not in ("description", "group")]
    misspelt = [tag for tag in header.tags if meant(tag.name) in (BY_NAME["task"], BY_NAME["listener"])]
    mentioned = re.search("@(?i:task|listener)", script.text)
    below = below_header(script.text, header, python=script.python) if mentioned else []
    misplaced = [tag for tag in below if fold(tag.name) in ("task", "listener")]
    if (misspelt and known) or (misplaced and (known or len(below) > len(misplaced))):
        return None
    if misplaced and header.end > MAX_HEADER:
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
    elif script.python and looks_resident(script.text):
        return Findings(ignored="no @task in its header, which a subclass of runner.Task or runner.Listener needs too")
    else:
        return Findings(ignored="no @task in its header")
    return Findings(ignored=reason, warnings=[problem(script.path, tag.line, reason)])
