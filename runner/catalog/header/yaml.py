"""Reads the `---` spelling of a header. Every value stays text: `12:30` is no number, and `no` is no boolean."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

import frontmatter
import yaml
from frontmatter.default_handlers import YAMLHandler

from runner.config.values import unquote

Value = str | list[str] | dict[str, str]

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_QUOTE_IT = 'put the value in quotes, as in schedule: "*/5 * * * *"'


class InvalidBlock(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


def read_block(lines: list[tuple[int, str]]) -> list[tuple[str, Value, int]]:
    """The keys of a block, in order and with their repeats, each with its value and its line in the file."""
    text = textwrap.dedent("\n".join(_spaced(text) for _, text in lines))

    def in_file(index: int) -> int:
        return lines[min(max(index - 1, 0), len(lines) - 1)][0]

    try:
        keys: Any = frontmatter.parse(f"---\n{text}\n---", handler=_TextHandler())[0]["keys"]
    except InvalidBlock as error:
        raise InvalidBlock(in_file(error.line), error.message) from None
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "scanning" in (error.context or "") else error.problem_mark
        line = in_file(mark.line if mark else 0)
        raise InvalidBlock(line, f"not valid YAML ({error.problem}); write key: value, and {_QUOTE_IT}") from None
    except (yaml.YAMLError, ValueError):
        raise InvalidBlock(lines[0][0], "the block holds a control character; remove it") from None
    return [(name, value, in_file(index)) for name, value, index in keys]


def _spaced(line: str) -> str:
    """YAML wants plain spaces in the indentation and after the key."""
    start = re.match(r"\s*+(?:[\w-]++:\s++)?", line)
    return re.sub(r"\s", " ", start[0].expandtabs(4)) + line[start.end() :] if start else line


class _TextHandler(YAMLHandler):
    """Works on the parser's events, in order to know line numbers, see repeated keys and never expand an alias."""

    FM_BOUNDARY = re.compile("^---$", re.MULTILINE)  # The default also takes `----`, and the blank lines after it.

    def load(self, fm: str, **kwargs: object) -> dict[str, object]:
        events = yaml.parse(fm, Loader=_LOADER)
        first = next(event for event in events if isinstance(event, yaml.NodeEvent | yaml.StreamEndEvent))
        if not isinstance(first, yaml.MappingStartEvent):
            raise InvalidBlock(_line(first), "write each line of the block as key: value, with a space after the colon")
        keys = [(_text(key), _value(next(events), events), _line(key)) for key in _until_end(events)]
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                raise InvalidBlock(_line(event), "the block holds a second YAML document; remove it")
        return {"keys": keys}


def _until_end(events: Iterator[yaml.Event]) -> Iterator[yaml.Event]:
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        yield event


def _value(event: yaml.Event, events: Iterator[yaml.Event]) -> Value:
    if isinstance(event, yaml.SequenceStartEvent):
        return [_text(item) for item in _until_end(events)]
    if isinstance(event, yaml.MappingStartEvent):
        pairs = [(_text(key), _text(next(events))) for key in _until_end(events)]
        if len(dict(pairs)) < len(pairs):
            raise InvalidBlock(_line(event), "a name is given twice here; keep one")
        return dict(pairs)
    return _text(event)


def _text(event: yaml.Event) -> str:
    if isinstance(event, yaml.CollectionStartEvent):
        raise InvalidBlock(_line(event), f"a list or mapping cannot hold another; {_QUOTE_IT}")
    if not isinstance(event, yaml.ScalarEvent) or event.anchor or event.tag:
        raise InvalidBlock(_line(event), f"YAML aliases, anchors and tags (*, &, !) are not allowed; {_QUOTE_IT}")
    return event.value if event.style else unquote(event.value)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line if event.start_mark else 0
