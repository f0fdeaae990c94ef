"""Searches of the history, compared with the plain way of finding the same answers."""

import random

import pytest

from runner.store.records import output, output_search, run_search
from runner.store.records.run_search import RunFilter

COLUMNS = ("id", "task", "status", "started_at", "ended_at", "cpu_ms", "max_rss", "kind", "attempt", "host")
NOW = 10**6


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, new_state):
    return new_state(request.param).db


def add_runs(db, rows):
    with db.transaction():
        db.insert(
            "tasks", ("id", "name", "first_seen", "paused", "fingerprint"), [(n, f"t{n}", 0, 0, "") for n in (1, 2, 3)]
        )
        db.insert("runs", COLUMNS, [(*row, "manual", 1, "h") for row in rows])


@pytest.mark.parametrize("step", [1, 20], ids=["short", "long enough to be sampled"])
def test_filters_sorts_and_pages(db, step):
    draw, rows = random.Random(step), []
    for id in range(1, 2500 * step, step):
        start, status = id + draw.randrange(1, 500), draw.choice(["succeeded"] * 8 + ["failed", "lost", "running"])
        cost = (None, None) if status in ("lost", "running") else (draw.randrange(4), draw.randrange(10**10))
        rows.append((id, draw.randint(1, 3), status, start, None if status == "running" else start + id % 300, *cost))
    add_runs(db, rows)
    keys = {
        None: lambda row: row[0],
        "cpu": lambda row: row[5],
        "memory": lambda row: row[6],
        "duration": lambda row: (row[4] or NOW) - row[3],
    }
    for _ in range(40):
        sort, limit = draw.choice(list(keys)), draw.choice([1, 20])
        since, until = (draw.choice([None, draw.randrange(2500 * step)]) for _ in range(2))
        chosen = RunFilter(draw.choice([None, [1], [1, 3]]), draw.choice([(), ["failed", "lost"]]), since, until)
        expected = [
            row
            for row in rows
            if row[1] in (chosen.tasks or [row[1]])
            and row[2] in (chosen.statuses or [row[2]])
            and (since is None or (row[4] or NOW) >= since)
            and (until is None or row[3] <= until)
            and keys[sort](row) is not None
        ]
        expected.sort(key=lambda row: (keys[sort](row), row[0]), reverse=True)
        found = run_search.find(db, chosen, limit, sort, NOW)
        found += run_search.find(db, chosen._replace(before=found[-1].id), limit, sort, NOW) if found else []
        assert [run.id for run in found] == [row[0] for row in expected[: 2 * limit]], (chosen, sort)


def test_a_text_is_found_however_the_output_was_divided(db):
    draw, chunks, lines = random.Random(1), [], []
    add_runs(db, [(run, run % 2 + 1, "succeeded", 1, 2, 0, 0) for run in range(1, 60)])
    for run in range(1, 60):
        offset, streams = 0, {1: [], 2: []}  # Each byte with its offset.
        for _ in range(draw.randrange(12)):
            stream, data = draw.choice([1, 1, 2]), bytes(draw.choices(b"aab%_\\\0\xff\n", k=draw.choice([1, 1, 2, 9])))
            chunks.append((run, offset, stream, data))
            streams[stream] += enumerate(data, offset)
            offset += len(data)
        for stream, numbered in streams.items():
            start = 0
            for line in bytes(byte for _, byte in numbered).split(b"\n"):
                lines.append((run, [offset for offset, _ in numbered[start:]], stream, line))
                start += len(line) + 1
    with db.transaction():
        output.append(db, chunks)
    for _ in range(40):
        line = draw.choice([line for *_, line in lines if line])
        text = line[(start := draw.randrange(len(line))) : start + draw.randint(1, 7)]
        expected = [(run, at[line.index(text)], stream, line) for run, at, stream, line in lines if text in line]
        expected.sort(key=lambda match: (-match[0], match[1]))
        assert list(output_search.find(db, text, RunFilter(), None)) == expected, text
        firsts = {match[0]: match for match in reversed(expected) if match[0] % 2 and match[0] < 40}
        assert sorted(output_search.find(db, text, RunFilter([2], before=40), 1)) == sorted(firsts.values()), text


def test_cuts_overlaps_and_long_lines(db):
    add_runs(db, [(run, 1, "succeeded", 1, 2, 0, 0) for run in (1, 2, 3)])
    long = b"x" * 1000
    with db.transaction():
        output.append(db, [(1, 0, 1, b"ord"), (1, 50, 1, b"er\n"), (2, 0, 1, b"an ord"), (2, 4, 1, b"rder\n")])
        output.append(db, [(3, 0, 1, long + b"or"), (3, 1002, 2, long), (3, 2002, 1, b"der" + long)])
    assert list(output_search.find(db, b"order", RunFilter(), None)) == [
        (3, 1000, 1, long[:200] + b"order" + long[:200]),
        (2, 3, 1, b"an order"),
    ]
    assert not list(output_search.find(db, b"output cut", RunFilter(), None))
