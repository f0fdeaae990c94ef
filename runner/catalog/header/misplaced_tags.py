"""Finds attempts at tags that are not read as tags, because of their place or their form."""

import ast
import re
from collections.abc import Iterator
from itertools import islice

from runner.catalog.header.comments import Header, HeaderError, WrittenTag, is_definition
from runner.catalog.header.tags import BY_NAME, is_documentation, normalize
from runner.catalog.python_syntax import parse_python
from runner.model.patterns import lazy_pattern

_MENTION = lazy_pattern(r"""@([A-Za-z][\w-]*+)(?=[\s:="“]|$)""")
_AFTER_COMMENT_MARK = lazy_pattern(r"(?:^\s*(?://+|--|;+|/?\*+|<!---?)|(?:^|\s)#+)\s*$")
_TRIGGER_WORDS = "(?:schedule|cron|frequency|every|after|after[-_ ]?failure|needs|finally|queue|on[-_ ]?file|webhook)"
_UNREAD_SCHEDULE = lazy_pattern(
    rf"(?i)[^\w@`]*+(?:@\s*+{_TRIGGER_WORDS}\b|(?:schedule|cron|frequency)\s*+(?:[:=]|[\d*@]|(?:hourly|daily|weekly|every)\b))"
)
# After a bullet or an invisible character, with a wide or spaced @, or with its value in brackets.
_MALFORMED = lazy_pattern(
    r"(?:[-*•]\s*+|[\u200b-\u200f\u2060\ufeff]++)?[@＠] ?(?P<name>[A-Za-z][\w-]*+)(?P<next>[(,\s]|$)"
)
# A name and one value, after a bullet or with a dot in the name.
_MALFORMED_UNKNOWN = lazy_pattern(r"(?:[-*•]\s*+|(?=@[\w-]++\.\w))@(?P<name>[A-Za-z][\w.-]*+)(?P<next>[\s:=]++)\S++$")
_PLAIN_WORDS = ("task", "from", "until", "after", "needs", "finally", "every", "user", "group", "host", "input")
_FIELD = r"(?:\*|\d\d?+)(?:[/,-]\d\d?+)*+"
_CRON_FIELDS = lazy_pattern(rf"(?<![\w*/,-])(?!\*\s){_FIELD}\s++{_FIELD}\s++{_FIELD}\s++\*\s++(?!\d\d)[\w*]")


def below_header(text: str, header: Header, *, python: bool) -> list[WrittenTag]:
    """The first few known tags in comments, or in a misplaced docstring, after the first line of code."""
    if text.find("@", header.end) < 0:
        return []
    found = list(_mentions(text, header.end, python))
    data = (_python_strings(text) if python else _here_documents(text)) if found else set()
    return [tag for tag in found if tag.line not in data][:10]


def unread_schedules(header: Header) -> Iterator[HeaderError]:
    """For a task that would be a loop: the lines that look like an attempt at a schedule."""
    titles = [(tag.line, str(tag.value)) for tag in header.tags if tag.key == "task"]
    for line, text in [*header.prose, *titles]:
        if _UNREAD_SCHEDULE.match(text) or _CRON_FIELDS.search(text):
            yield HeaderError(
                line,
                "this is not read as a schedule, so the task would run as a loop; write it as `@schedule 0 3 * * *` "
                "(or `@schedule manual`), or add `@sleepAfter 60s` if a loop is meant",
            )


def unknown_tag(name: str) -> str:
    return f"unknown tag @{name}, which has no effect; correct it, or remove its @ if it is a remark"


def malformed_tags(header: Header) -> Iterator[HeaderError]:
    """The lines that look like an attempt at a tag, and are not read as one."""
    given = {tag.known for tag in header.tags}
    for index, (line, text) in enumerate(header.prose):
        has_one_value = _MALFORMED_UNKNOWN.match(text)
        if not (match := has_one_value or _MALFORMED.match(text)):
            continue
        name, is_call = match["name"], match["next"] == "("
        if is_definition("\n".join(text for _, text in header.prose[index + 1 : index + 5])):
            continue
        if tag := BY_NAME.get(normalize(name)):
            may_be_prose = tag in given or (name.lower() in _PLAIN_WORDS and not is_call)
            if not may_be_prose:
                message = f"this is not read as a tag; write it like `@{tag.name} {tag.example}`"
                yield HeaderError(line, message, tag.stops_on_error)
        elif (is_call or has_one_value) and not is_documentation(name):
            yield HeaderError(line, unknown_tag(name))


def _mentions(text: str, start: int, python: bool) -> Iterator[WrittenTag]:
    line, counted = 1, 0
    for match in islice((match for match in _MENTION.finditer(text, start) if normalize(match[1]) in BY_NAME), 2000):
        name = normalize(match[1])
        before = text[max(0, match.start() - 200) : match.start()].rpartition("\n")[2]
        value, _, following = text[match.end() : match.end() + 400].partition("\n")
        if _AFTER_COMMENT_MARK.search(before):
            documents_code = name == "input" or (name == "description" and "*" in before)
            is_tag = not documents_code and (bool(value.strip()) or not is_definition(following))
        else:  # In a misplaced docstring, or without its comment mark.
            alone = len(before.strip(" \t\"'")) < 2 and re.fullmatch(f"{_TRIGGER_WORDS}|task|enabled", name)
            # In Perl and Ruby, `@queue` is a variable.
            timed = name in ("schedule", "cron", "every", "frequency") and re.match(r"""[\s:]+["']?[\w*@]""", value)
            is_tag = bool(alone and (python or timed)) and not is_definition(following)
        if is_tag:
            line += text.count("\n", counted, match.start())
            counted = match.start()
            yield WrittenTag(match[1], value.strip(), line)


def _python_strings(text: str) -> set[int]:
    """The lines of strings that are data, such as the template of another script, and those of decorators."""
    tree = parse_python(text)
    if not tree:
        return set()
    owners: list[ast.Module | ast.ClassDef] = [tree, *(node for node in tree.body if isinstance(node, ast.ClassDef))]
    docstrings = {node.value for owner in owners for node in owner.body if isinstance(node, ast.Expr)}
    lines: set[int] = set()
    for node in ast.walk(tree):
        lines.update(decorator.lineno for decorator in getattr(node, "decorator_list", ()))
        is_string = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if is_string and isinstance(node, ast.expr) and node not in docstrings:
            lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return lines


def _here_documents(text: str) -> set[int]:
    lines, closer = set(), ""
    for number, line in enumerate(text.split("\n"), 1):
        if closer:
            lines.add(number)
            closer = "" if line.strip().rstrip(";") == closer else closer
        elif "<<" in line and not line.lstrip().startswith("#"):
            opener = re.search(r"""(?<!<)<<[-~]?[ \t]*+["'\\]?([A-Za-z_]\w*)""", line)
            closer = opener[1] if opener else ""
    return lines
