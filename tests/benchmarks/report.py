"""Turns figures into Markdown."""

import os
import platform
import shutil
import sqlite3
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from statistics import median

import psutil

from tests.benchmarks.trials import CORES, OURS

PEERS = ("APScheduler", "cronstable", "rq", "huey", "PgQueuer", "django-tasks-db")
PACKAGES = ("scriptrunner", *PEERS, "uvloop", "asyncpg", "psycopg", "requests", "Django")
SHARE, PLAIN_SHARE = "% of the limit", "% of the plain rate"
WITH, WITHOUT = "With", "Without"  # The entrants of a row that compares our own build with a changed one.


@dataclass
class Row:
    """Figures by entrant. Those named `peer: variant` share a column, which shows the best variant.

    A unit that ends in `/s` is a rate, and more is better, as it is for a share. The target is a `ratio` to the best
    peer, or a `limit`: the worst figure that meets it.
    """

    table: str
    work: str
    unit: str
    figures: dict[str, list[float]]
    ratio: float | None = None
    limit: float | None = None

    @property
    def ours(self):
        return WITH if WITH in self.figures else OURS

    @property
    def more_is_better(self):
        return self.unit.endswith("/s") or self.unit in (SHARE, PLAIN_SHARE)

    def best(self, names):
        choose = max if self.more_is_better else min
        return choose(names, key=lambda name: median(self.figures[name]))

    def cell(self, column):
        variants = [name for name in self.figures if name.partition(": ")[0] == column]
        if not variants:
            return ""
        name = self.best(variants)
        values, variant = self.figures[name], name.partition(": ")[2]
        spread = f" ({number(min(values))}–{number(max(values))})" if len(values) > 1 else ""
        return f"{number(median(values))} {self.unit}{spread}{f', {variant}' if variant else ''}"

    def lead(self):
        """How many times better ours is than the best peer."""
        peers = [name for name in self.figures if name != self.ours]
        if not peers:
            return None
        ours, theirs = median(self.figures[self.ours]), median(self.figures[self.best(peers)])
        above, below = (ours, theirs) if self.more_is_better else (theirs, ours)
        return above / below if below else None

    def verdict(self, quick):
        lead = self.lead()
        if self.ratio is not None and lead is not None:
            target, met = f"{self.ratio:g}x", lead >= self.ratio
        elif self.limit is not None:
            ours = median(self.figures[self.ours])
            target = f"{self.limit:,g} {self.unit}"
            met = ours >= self.limit if self.more_is_better else ours <= self.limit
        else:
            target, met = "", None
        outcome = "" if met is None else "not judged" if quick else "met" if met else "**missed**"
        return ["" if lead is None else f"{lead:.2f}x", target, outcome]


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def tables(rows, plan):
    lines = []
    for title in dict.fromkeys(row.table for row in rows):
        members = [row for row in rows if row.table == title]
        columns = list(dict.fromkeys(name.partition(": ")[0] for row in members for name in row.figures))
        judged = OURS in columns or WITH in columns
        comparison = "Gain" if WITH in columns else "Against the best peer"
        grid = [["Work", *columns, *[comparison, "Target", "Result"] * judged]]
        grid.append(["---"] * len(grid[0]))
        grid += [[row.work, *map(row.cell, columns), *(row.verdict(plan.quick) if judged else [])] for row in members]
        lines += ["", f"## {title}", "", *(f"| {' | '.join(cells)} |" for cells in grid)]
    return "\n".join(lines)


def setting(plan):
    versions = [f"Python {platform.python_version()}", f"SQLite {sqlite3.sqlite_version}"]
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{name} {metadata.version(name)}")
    if shutil.which("redis-server"):
        versions.append(f"Redis {_said('redis-server', '--version').split()[2].removeprefix('v=')}")
    details = dict(line.partition(":")[::2] for line in _said("lscpu").splitlines())
    return "\n".join(
        [
            "# Benchmarks",
            "",
            f"- Machine: {CORES} cores ({details.get('Model name', 'unnamed').strip()}, {platform.machine()}), "
            f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release()}; "
            f"load {os.getloadavg()[0]:.2f} at the start",
            f"- Versions: {', '.join(versions)}",
            f"- Rounds: {plan.rounds}. A figure that was taken more than once is a median, with its range.",
            "- A ratio above 1x is in scriptrunner's favour. A peer's column names its best configuration.",
            *["- **Tiny sizes: these figures mean nothing.**"] * plan.quick,
        ]
    )


def _said(*command):
    return subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True, text=True).stdout
