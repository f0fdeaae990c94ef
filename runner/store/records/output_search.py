"""Finds a text in the stored output. The database names the chunks where it may begin, and only those are read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from operator import attrgetter
from typing import NamedTuple

from runner.model.patterns import lazy_pattern
from runner.model.run import Chunk
from runner.store.backends.database import Database
from runner.store.records import output, runs
from runner.store.records.run_search import RunFilter

CONTEXT_BYTES = 200  # Of a longer line, this much is given on each side of the text.
_FIRST_RANGE, _RANGE_GROWTH = 16, 8  # Runs are searched in ever larger ranges, so that a common text is found at once.
_LINE_END = lazy_pattern(rb"[\r\n]")


class Match(NamedTuple):
    run: int
    offset: int  # Of the text, in the run's output.
    stream: int
    line: bytes


class _Candidate(NamedTuple):
    start: int
    end: int | None  # None if the text may go on in later chunks.


def find(db: Database, text: bytes, chosen: RunFilter, per_run: int | None) -> Iterator[Match]:
    """The lines that have the text, which has no line break. Runs come newest first, and their lines in order."""
    first, last = db.value("SELECT MIN(run) FROM output") or 0, runs.last_id(db)
    last, size = min(last, chosen.before - 1) if chosen.before else last, _FIRST_RANGE
    while last >= first:
        candidates = _candidates(db, text, chosen, f"BETWEEN {last - size + 1:d} AND {last:d}")
        for run in sorted(candidates, reverse=True):
            its_own = sorted(candidates[run], key=attrgetter("start"))
            ends = [each.end for each in its_own[:per_run] if each.end]
            end = ends[-1] + CONTEXT_BYTES if len(ends) == len(its_own[:per_run]) else None
            chunks = output.read(db, run, max(its_own[0].start - CONTEXT_BYTES, 0), end)
            yield from _matches(run, chunks, text, per_run)
        last, size = last - size, size * _RANGE_GROWTH


def _candidates(db: Database, text: bytes, chosen: RunFilter, among: str) -> dict[int, list[_Candidate]]:
    """By run, the chunks that have the text, or that end with its start while the stream goes on with its rest."""
    conditions, params = chosen.conditions()
    of_runs = f"IN (SELECT id FROM runs WHERE id {among} AND {' AND '.join(conditions)})" if conditions else among
    has_text, pattern = db.contains("data", text)
    # A chunk that ends in the middle of the text ends with its first byte, or with a pair of its bytes. Each use of
    # `data` unpacks it anew, so one test of the last byte rules out most chunks first.
    letters = sorted({text[at : at + 1] for at in range(len(text) - 1)})
    may_go_on = f"{_tail(db, 1)} IN ({', '.join('?' * len(letters)) or 'NULL'})"
    pairs = sorted({text[at : at + 2] for at in range(len(text) - 2)}) or [text]
    may_go_on += f" AND ({_tail(db, 1)} = ? OR {_tail(db, 2)} IN ({', '.join('?' * len(pairs))}))"
    following = f"""SELECT substr(data, CAST(CASE WHEN position < ending THEN ending - position ELSE 0 END AS INTEGER)
        + 1, {len(text):d}) FROM output WHERE run = found.run AND stream = found.stream AND position > found.position
        AND position + length(data) > ending ORDER BY position LIMIT 1"""
    sql = f"""SELECT run, position, ending, is_inside, tail, ({following}) FROM (
            SELECT run, position, stream, position + length(data) AS ending, {has_text} AS is_inside,
            {_tail(db, len(text))} AS tail FROM output
            WHERE run {of_runs} AND ({has_text} OR {may_go_on})) AS found"""
    found = defaultdict(list)
    for run, start, end, is_inside, tail, head in db.scan(sql, (pattern, *params, pattern, *letters, text[:1], *pairs)):
        if head and _may_span(text, tail, head):
            found[run].append(_Candidate(start, None))
        elif is_inside:
            found[run].append(_Candidate(start, end))
    return found


def _tail(db: Database, count: int) -> str:
    """SQL for the last bytes of `data`, or all of it if it is shorter."""
    return f"substr(data, -{count:d})" if db.dialect == "sqlite" else f"substr(data, length(data) - {count - 1:d})"


def _may_span(text: bytes, tail: bytes, head: bytes) -> bool:
    """`head` may be too short to tell."""
    return any(
        tail.endswith(text[:cut]) and head[: len(text) - cut] == text[cut : cut + len(head)]
        for cut in range(1, len(text))
    )


def _matches(run: int, chunks: Sequence[Chunk], text: bytes, most: int | None) -> list[Match]:
    """Each stream is searched by itself, since the other may interrupt a line. So is each side of a cut."""
    found: list[Match] = []
    for is_cut, group in groupby(chunks, key=lambda chunk: chunk.stream == 0):
        stretch = [] if is_cut else list(group)
        for stream in (1, 2):
            found += islice(_in_stream(run, [chunk for chunk in stretch if chunk.stream == stream], text), most)
    return sorted(found)[:most]


def _in_stream(run: int, chunks: Sequence[Chunk], text: bytes) -> Iterator[Match]:
    data = b"".join([chunk.data for chunk in chunks])
    index = passed = end = 0  # The chunk of the last match, the bytes before that chunk, and the end of its line.
    while (at := data.find(text, end)) >= 0:
        while at >= passed + len(chunks[index].data):
            index, passed = index + 1, passed + len(chunks[index].data)
        end = line_end.start() if (line_end := _LINE_END.search(data, at)) else len(data)
        before = _LINE_END.split(data[max(at - CONTEXT_BYTES, 0) : at])[-1]
        line = before + data[at : min(end, at + len(text) + CONTEXT_BYTES)]
        yield Match(run, chunks[index].offset + at - passed, chunks[index].stream, line)
