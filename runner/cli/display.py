"""Tables, times and JSON on a terminal or in a pipe."""

import json
import os
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import click

from runner.model.text import local_time, printable

_COLOURS = (
    dict.fromkeys(("failed", "timed_out", "lost", "broken", "problem", "down"), "red")
    | dict.fromkeys(("paused", "held", "skipped", "stopped", "waiting", "delayed", "warning"), "yellow")
    | dict.fromkeys(("succeeded", "up"), "green")
    | {"running": "cyan"}
)


def _is_coloured() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def say(*lines: str) -> None:
    for line in lines:
        click.echo(printable(line))


def warn(line: str) -> None:
    click.echo(printable(line), err=True)


def tinted(text: str) -> str:
    """Colour the text by the status word that it starts with."""
    colour = _COLOURS.get(text.partition(" ")[0].rstrip(":"))
    return click.style(text, fg=colour) if colour and _is_coloured() else text


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2 if sys.stdout.isatty() else None))


def print_json_array(texts: Iterator[str]) -> None:
    """As `print_json`, for items that are JSON already. A pipe gets them as they come."""
    if sys.stdout.isatty():
        print_json(list(map(json.loads, texts)))
        return
    start = "["
    while some := ", ".join(islice(texts, 1000)):
        sys.stdout.write(start + some)
        start = ", "
    click.echo("[]" if start == "[" else "]")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], tint: Sequence[str] = (), fit: bool = False
) -> str:
    """Empty columns are left out, and those in `tint` are coloured. `fit` cuts the last one to a terminal's width."""
    cells = [[printable("" if cell is None else str(cell)) for cell in row] for row in rows]
    columns = [index for index in range(len(headings)) if any(row[index] for row in cells)]
    widths = {index: min(48, max(_width(row[index]) for row in [headings, *cells])) for index in columns[:-1]}
    room = shutil.get_terminal_size().columns - sum(widths.values()) - 2 * len(widths)
    limit = max(room, 20) if fit and sys.stdout.isatty() else None
    tinted_columns = {headings.index(name) for name in tint} if _is_coloured() else set()

    def line(row: Sequence[str]) -> str:
        parts = []
        for index in columns:
            text = row[index]
            if limit and index not in widths and len(text) > limit:
                text = text[: limit - 1] + "…"
            padding = " " * (widths.get(index, 0) - _width(text))
            parts.append((tinted(text) if index in tinted_columns else text) + padding)
        return "  ".join(parts).rstrip()

    head = [click.style(line(headings), bold=True) if _is_coloured() else line(headings)] if any(headings) else []
    return "\n".join([*head, *map(line, cells)])


def cut(text: str | None, length: int = 60) -> str | None:
    return text if text is None or len(text) <= length else f"{text[: length - 1]}…"


def moment(at: int | None) -> str:
    return "" if at is None else local_time(at)


def progress_bar(percent: float) -> str:
    filled = round(max(0, min(percent, 100)) / 10)
    return f"{'█' * filled}{'░' * (10 - filled)} {percent:.0f}%"
