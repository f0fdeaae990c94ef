"""The jobs on the queue as JSON texts, for a listing that may have millions.

A long lane's documents are written straight from its rows, which is several times as quick as `documents.job`.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from heapq import merge
from itertools import chain, islice
from json.encoder import encode_basestring_ascii as quoted
from operator import itemgetter
from typing import Any

from runner.model.job import Job, Kind
from runner.model.text import iso_of_each
from runner.operations import documents
from runner.operations.project import Project
from runner.operations.queue import job_waits, jobs, read_ahead
from runner.store.queue import keys, queues
from runner.store.queue.queues import Depth, Position

LONG_QUEUE = 100  # Shorter ones are read together, which saves each its own queries.
JOBS_PER_READ = 2000
READ_AHEAD_FROM = 50_000  # For fewer jobs, a second process is not worth it.

_Entry = tuple[int, int, int, str]  # A job's Position, and its text.
_Page = list[Sequence[Any]]  # The columns of `queues.outlines`, masked. The real keys come before the payloads.


def texts(project: Project, depths: Sequence[Depth], limit: int) -> Iterator[str]:
    """`documents.job` for each job that `jobs.listed` gives.

    The call itself reads the first JOBS_PER_READ jobs of each lane, so a snapshot can end before they are printed.
    """
    states = dict.fromkeys(depth.state for depth in depths)
    of_states = [_of_state(project, [each for each in depths if each.state == state], limit) for state in states]
    return map(itemgetter(-1), islice(chain.from_iterable(of_states), limit))


def _of_state(project: Project, depths: Sequence[Depth], limit: int) -> Iterator[_Entry]:
    long = {each for each in depths if min(each.jobs, limit) >= LONG_QUEUE}
    short = jobs.listed(project, [each for each in depths if each not in long], limit)
    entries = [(*Position.of(view.job), json.dumps(documents.job(view))) for view in short]
    lanes = [_Lane(project, depth, lane, limit).entries() for depth in long for lane in queues.lane_names(depth)]
    return iter(merge(entries, *map(chain.from_iterable, lanes)))


class _Lane:
    def __init__(self, project: Project, depth: Depth, lane: str, limit: int) -> None:
        self._project, self._depth, self._lane, now = project, depth, lane, project.state.now()
        host = lane.partition("@")[2]
        self._sample = Job(0, depth.task, Kind.POSTED, depth.state, now, now, queue=depth.queue, host=host)
        self._limit, self._page_size = limit, min(limit, JOBS_PER_READ)
        self._first = next(self._pages(None), None)

    def entries(self) -> Iterator[list[_Entry]]:
        if not self._first:
            return
        yield (written := self._written(self._first))
        if len(written) < self._page_size:
            return
        after = Position(*written[-1][:3])
        if min(self._depth.jobs, self._limit) >= READ_AHEAD_FROM:
            for page in read_ahead.from_child(self._project.state.db, self._pages(after)):
                yield (written := self._written(page))
                after = Position(*written[-1][:3])
        yield from map(self._written, self._pages(after))

    def _pages(self, after: Position | None) -> Iterator[_Page]:
        while rows := queues.outlines(self._project.state.db, self._depth, self._lane, self._page_size, after):
            after, mask = Position(*rows[-1][:3]), self._viewer.masks[self._depth.task]
            *numbers, payloads, names, job_keys, errors, cursors = zip(*rows, strict=True)
            yield [*numbers, job_keys, mask.documents(payloads), *map(mask.texts, (names, job_keys, errors, cursors))]

    @cached_property
    def _viewer(self) -> jobs.Viewer:
        return jobs.Viewer(self._project, [self._sample])

    @cached_property
    def _key_turns(self) -> dict[str, keys.Ahead]:
        is_waiting = self._depth.state in job_waits.WAITING and not self._depth.is_closed
        return keys.turns(self._project.state.db, self._depth.task) if is_waiting else {}

    def _written(self, page: _Page) -> list[_Entry]:
        viewer, sample, depth = self._viewer, self._sample, self._depth
        ranks, times, ids, attempts, runs, job_keys, payloads, *masked_texts = page

        @cache
        def block_at(time: int) -> str:
            return viewer.block(sample._replace(run_at=time))

        now, of_lane = sample.run_at, viewer.limits.get(sample.id) or None
        if_due = block_at(now) or of_lane
        waits = [block_at(time) or of_lane if time > now else if_due for time in times]
        if of_lane in waits and any(job_keys) and (turns := self._key_turns):
            for index, key in enumerate(job_keys):
                if (ahead := turns.get(key)) and ahead.job != ids[index] and waits[index] is of_lane:
                    waits[index] = job_waits.of_key(ahead)
        shown_times = iso_of_each(set(times))
        shared = json.dumps({"task": viewer.names[depth.task], "queue": depth.queue, "state": depth.state})[1:-1]
        shown = map(_as_json, [waits, *masked_texts])
        return [
            (
                rank,
                time,
                id,
                f'{{"id": {id}, {shared}, "waits_for": {wait}, "name": {name}, "key": {key}, "priority": {-rank}, '
                f'"attempt": {attempt}, "run_at": "{shown_times[time]}", "run": {run or "null"}, "error": {error}, '
                f'"finished_at": null, "result": null, "cursor": {cursor}, "payload": {payload}}}',
            )
            for rank, time, id, attempt, run, payload, wait, name, key, error, cursor in zip(
                ranks, times, ids, attempts, runs, _as_ascii(payloads), *shown, strict=True
            )
        ]


def _as_json(texts: Sequence[str | None]) -> list[str]:
    if texts.count(texts[0]) == len(texts):
        return [json.dumps(texts[0])] * len(texts)
    return [quoted(text) if text is not None else "null" for text in texts]


def _as_ascii(payloads: Sequence[str | None]) -> list[str]:
    """The same JSON, on one line and in printable ASCII."""
    given = [text or "null" for text in payloads]
    joined = "\0".join(given)  # JSON has no NUL, and the next three only between its tokens.
    if joined.isascii() and not any(map(joined.__contains__, "\n\r\t\x7f")):
        return given
    joined = joined.replace("\n", " ").replace("\r", " ").replace("\t", " ").replace("\x7f", "\\u007f")
    # Python's escapes become JSON's. Meanwhile \1 stands for the text's own backslashes.
    escaped = joined.replace("\\", "\1").encode("ascii", "backslashreplace").decode().replace("\\x", "\\u00")
    if "\\U" in escaped:  # JSON writes these characters as two escapes.
        escaped = re.sub(r"\\U(.{8})", lambda code: quoted(chr(int(code[1], 16)))[1:-1], escaped)
    return escaped.replace("\1", "\\").split("\0")
