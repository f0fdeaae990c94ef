"""Finds a script's header, and the tags in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from runner.catalog.header.tags import BY_NAME, DECLARING_TAGS, Tag, normalize
from runner.config.values import unquote
from runner.model.patterns import lazy_pattern

MAX_HEADER_BYTES = 64 * 1024

Line = tuple[int, str]  # The line's number, and its text without its comment marks.

_COMMENT = lazy_pattern(r"#+|//+!?|--|;+")
_BLOCK = lazy_pattern(r"""(/\*+!?(?!/))|(<!---?)|[rRuU]?(\"\"\"|'''|"|')""")
_STARS = lazy_pattern(r"\s*\*+(?=\s|@|$)")
_SHELL_PREAMBLE = lazy_pattern(r"set\s+[-+]")
_TAG = lazy_pattern(r"""@([^\W\d][\w-]*+)(?:\s*+[:=]|(?=[\s"'“‘]|$))\s*+(.*)""")
_DEFINITION = lazy_pattern(r"(?:[ \t#/*]*+@.*+\n)*+[ \t#/*]*+(?:(?:async )?(?:def|function) \w+ ?\(|class \w+ ?[(:{])")
_OPEN_SENTENCE = lazy_pattern(r"\b(?:the|a|an|with|without|no|by|of|uses?|using|as|its|their|your|and|or)$")
_KEY = lazy_pattern(r"""\s*+["']?([\w-]++)["']?\s*+:""")


class WrittenTag(NamedTuple):
    """A tag as the user wrote it."""

    name: str
    value: str | list[str] | dict[str, str]
    line: int | None
    table: str = ""  # The path of scriptrunner.toml, if the tag is a key in one of its tables.

    @property
    def key(self) -> str:
        return normalize(self.name)

    @property
    def known(self) -> Tag | None:
        return BY_NAME.get(normalize(self.name))


class HeaderError(NamedTuple):
    line: int | None
    message: str
    fatal: bool = False  # It stops the task, which would otherwise go on with its last good settings.


@dataclass(slots=True)
class Header:
    tags: list[WrittenTag] = field(default_factory=list)
    prose: list[Line] = field(default_factory=list)  # The lines that are not tags.
    errors: list[HeaderError] = field(default_factory=list)
    end: int = 0  # The offset of the first line of code.

    @property
    def declares_task(self) -> bool:
        return any(tag.key in DECLARING_TAGS for tag in self.tags)

    def add_error(self, line: int | None, message: str, fatal: bool = False) -> None:
        self.errors.append(HeaderError(line, message, fatal))


def read_header(text: str, *, shell: bool = False) -> Header:
    """The comments and the docstring before the first line of code. The text has Unix line ends."""
    lines, end = _comment_lines(text, shell)
    header = read_tags(lines)
    header.end = end
    if end > MAX_HEADER_BYTES:
        header.add_error(1, f"the header is longer than the limit of {MAX_HEADER_BYTES // 1024} KB; shorten it")
    return header


def read_tags(lines: list[Line]) -> Header:
    header = Header()
    lines = _take_frontmatter(lines, header)
    for index, (number, text) in enumerate(lines):
        text = text.strip()
        tag, value = _read_tag(text, number) if text[:1] == "@" else (None, "")
        if not tag or ((tag.name == "task" or not tag.known) and _only_mentioned(lines, index, value)):
            header.prose.append((number, text))
        else:
            header.tags.append(tag)
    return header


@lru_cache(maxsize=256)  # Many scripts of a large folder have the same lines.
def _read_tag(text: str, line: int) -> tuple[WrittenTag | None, str]:
    """The tag, and its value as it was written."""
    if not (match := _TAG.match(text)):
        return None, ""
    return WrittenTag(match[1], _value(normalize(match[1]), match[2]), line), match[2]


def is_definition(lines: str) -> bool:
    """Whether a tag above these lines would be a decorator."""
    return bool(_DEFINITION.match(lines))


def _only_mentioned(lines: list[Line], index: int, value: str) -> bool:
    """Whether the `@word` on this line is a decorator in an example, or continues the sentence above."""
    if not value:
        return is_definition("\n".join([text for _, text in lines[index + 1 : index + 5]]))
    before = lines[index - 1][1].strip() if index and value[0].islower() else ""
    return not before.startswith("@") and bool(_OPEN_SENTENCE.search(before[-20:]))


def _value(name: str, text: str) -> str:
    """The value without its quotes and without a trailing `# comment`."""
    is_prose = name in ("task", "listener", "description") and text[:1] not in "\"'“#"
    if "#" in text and not is_prose:
        for comment in re.finditer(r"(?<!\S)#(?!\S)", text):
            before = text[: comment.start()].rstrip()
            if before.count('"') % 2 == 0 and before.count("'") % 2 == 0:
                text = before
                break
    return text if name == "args" else unquote(text)


def _comment_lines(text: str, shell: bool) -> tuple[list[Line], int]:
    """The header's lines, and the offset at which the code starts."""
    lines: list[Line] = []
    closer = ""
    docstring_allowed = not shell
    for number, start, line in _numbered(text):
        if start > MAX_HEADER_BYTES:
            return lines, start
        if not closer:
            line = line.lstrip()
            if line[:5] == "<?php":
                line = line[5:].lstrip()
            if mark := _COMMENT.match(line):
                if number > 1 or line[:2] != "#!":
                    lines.append((number, line[mark.end() : MAX_HEADER_BYTES]))
                continue
            if not line or (shell and _SHELL_PREAMBLE.match(line)):
                lines.append((number, ""))
                continue
            opener = _BLOCK.match(line)
            if not opener or (opener[3] and not docstring_allowed):
                return lines, start
            closer = opener[3] or ("*/" if opener[1] else "-->")
            docstring_allowed = docstring_allowed and not opener[3]
            line = line[opener.end() :]
            if len(closer) == 1 and not line.rstrip().endswith(closer):
                return lines, start
        elif closer == "*/" and (stars := _STARS.match(line)):
            line = line[stars.end() :]
        # `*/5` is not taken for the end of the comment, since that would cut a schedule short.
        content, closed, rest = line.rpartition(closer) if closer == "*/" else line.partition(closer)
        if not closed or (closer == "*/" and rest[:1].isdigit()):
            lines.append((number, line[:MAX_HEADER_BYTES]))
            continue
        lines.append((number, content[:MAX_HEADER_BYTES].removesuffix("-" if closer == "-->" else "")))
        closer = ""
        if (rest := rest.strip()) and not _COMMENT.match(rest):
            return lines, start + len(text[start:].partition("\n")[0])
    return lines, len(text)


def _numbered(text: str) -> Iterator[tuple[int, int, str]]:
    """Each line with its number and offset, without splitting the code below the header."""
    number = start = 0
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        number += 1
        yield number, start, text[start:end]
        start = end + 1


def _marks_frontmatter(tag: WrittenTag) -> bool:
    """Whether the key shows a block to be YAML. Plain comments such as `Args: none` stand between rulers too."""
    return tag.key in (*DECLARING_TAGS, "schedule", "enabled") or (tag.name[0].islower() and tag.key != "description")


def _take_frontmatter(lines: list[Line], header: Header) -> list[Line]:
    """Reads each block between `---` lines that has a tag as a key, and returns the other lines."""
    rulers = [index for index, (_, text) in enumerate(lines) if text.strip() == "---"]
    if not rulers:
        return lines
    taken: set[int] = set()
    for first, last in zip(rulers, [*rulers[1:], len(lines)], strict=False):
        block = [line for line in lines[first + 1 : last] if not _TAG.match(line[1].strip())]
        keys = {normalize(key[1]): (key[1], number) for number, text in block if (key := _KEY.match(text))}
        known = [WrittenTag(name, "", number) for key, (name, number) in keys.items() if key in BY_NAME]
        if lines[first][0] in taken or not any(map(_marks_frontmatter, known)):
            continue
        from runner.catalog.header.yaml import InvalidBlock, read_block  # PyYAML is slow to import.

        taken.update(number for number, _ in [*block, *lines[last : last + 1]])
        try:
            if last == len(lines):
                raise InvalidBlock(lines[first][0], "this block has no end; close it with a --- line")
            header.tags += (WrittenTag(name, value, line) for name, value, line in read_block(block))
        except InvalidBlock as error:
            header.tags += (tag for tag in known if tag.key in DECLARING_TAGS)
            header.add_error(error.line, error.message, any(BY_NAME[tag.key].stops_on_error for tag in known))
    return [line for line in lines if line[0] not in taken]
