"""Lays a pipeline out as `git log --graph` does: a row for each step, with lines that run down between them.

So it grows downwards, and fits a phone whatever its shape. The links of one kind that leave one step, or that enter
one, share a line: a fan-out to 200 steps and their join take three columns.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from runner.operations.task_state.pipeline_view import LinkKind, Step

# In pixels.
_COLUMN_WIDTH, _MAX_SPREAD, _MARGIN = 28, 112, 14
_NODE_Y, _BEND_Y = 28, 56
_BOTTOM = 2000  # A row is as high as its text, and clips its lines.


class Line(NamedTuple):
    kind: LinkKind
    sources: set[int]  # Rows. Either this or `targets` has just one.
    targets: set[int]


class Row(NamedTuple):
    step: Step
    x: float  # Of its node.
    paths: dict[LinkKind, str]  # SVG path data.


class Drawing(NamedTuple):
    rows: list[Row]
    width: float
    node_y: int = _NODE_Y


def lines(steps: Sequence[Step]) -> list[Line]:
    """Links that lead back up, as when a task posts to itself, get no line."""
    row_of = {step.task: row for row, step in enumerate(steps)}
    links = [(kind, row_of[task], row) for row, step in enumerate(steps) for kind, task in step.links]
    links = [(kind, source, target) for kind, source, target in links if source < target]
    leaving = Counter((kind, source) for kind, source, _ in links)
    entering = Counter((kind, target) for kind, _, target in links)
    shared: dict[object, Line] = {}
    for kind, source, target in links:
        end = ("into", target) if entering[kind, target] > leaving[kind, source] else ("from", source)
        line = shared.setdefault((kind, end), Line(kind, set(), set()))
        line.sources.add(source)
        line.targets.add(target)
    return list(shared.values())


def draw(steps: Sequence[Step]) -> Drawing:
    starting = defaultdict(list)
    for line in lines(steps):
        starting[min(line.sources)].append(line)
    in_use: dict[int, Line] = {}  # By column.
    layout = []  # For each row: its node's column, and the lines at its top and at its bottom.
    for row in range(len(steps)):
        above = in_use
        in_use = {column: line for column, line in above.items() if row < max(line.targets)}
        free = (column for column in count() if column not in in_use)
        node = next(free)
        for index, line in enumerate(sorted(starting[row], key=lambda line: -max(line.targets))):
            in_use[next(free) if index else node] = line
        layout.append((node, above, in_use))

    last_column = max(max([node, *below]) for node, _, below in layout)
    spacing = min(_COLUMN_WIDTH, _MAX_SPREAD / max(last_column, 1))
    xs = [round(_MARGIN + column * spacing, 1) for column in range(last_column + 1)]
    rows = [
        Row(steps[row], xs[node], _paths(row, xs[node], xs, above, below))
        for row, (node, above, below) in enumerate(layout)
    ]
    return Drawing(rows, xs[-1] + _MARGIN)


def _paths(
    row: int, node_x: float, xs: Sequence[float], above: dict[int, Line], below: dict[int, Line]
) -> dict[LinkKind, str]:
    paths: defaultdict[LinkKind, str] = defaultdict(str)
    for column, line in above.items():
        if row in line.targets:
            paths[line.kind] += f"M{xs[column]} 0Q{xs[column]} {_NODE_Y} {node_x} {_NODE_Y}"
    for column, line in below.items():
        passes = above.get(column) is line
        if row in line.sources:
            paths[line.kind] += f"M{node_x} {_NODE_Y}Q{xs[column]} {_NODE_Y} {xs[column]} {_BEND_Y}"
        paths[line.kind] += f"M{xs[column]} 0V{_BOTTOM}" if passes else f"V{_BOTTOM}"
    return paths
