"""The jobs on the queue as JSON texts, for a listing that may have millions.

Most jobs of a long queue differ only in their id, time and payload. Their document is made once, as a template.
"""

import json
from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import chain, islice
from typing import NamedTuple

from runner.model.job import Job, JobState
from runner.model.text import iso
from runner.operations import documents
from runner.operations.project import Project
from runner.operations.queue import jobs
from runner.store import tasks
from runner.store.queue import queues
from runner.store.queue.queues import Depth, Position

LONG_QUEUE = 500  # Shorter ones are read together, which saves each its own queries.
JOBS_PER_READ = 5000

_Entry = tuple[int, int, int, str]  # A job's Position, and its text.


class _Template(NamedTuple):
    """A document's text, round its id, `run_at` and payload."""

    after_id: str
    after_time: str

    @classmethod
    def of(cls, view: jobs.JobView) -> "_Template":
        text = json.dumps(documents.job(view) | {"id": 0, "run_at": "", "payload": 0})
        before, time, after = text.removeprefix('{"id": 0').removesuffix("0}").partition('"run_at": "')
        return cls(before + time, after)


def texts(project: Project, depths: Sequence[Depth], limit: int) -> Iterator[str]:
    """`documents.job` for each job that `jobs.listed` gives."""
    states = dict.fromkeys(depth.state for depth in depths)
    of_states = (_of_state(project, [each for each in depths if each.state == state], limit) for state in states)
    return (entry[-1] for entry in islice(chain.from_iterable(of_states), limit))


def _of_state(project: Project, depths: Sequence[Depth], limit: int) -> Iterator[_Entry]:
    long = {each for each in depths if each.state == JobState.READY and min(each.jobs, limit) >= LONG_QUEUE}
    short = jobs.listed(project, [each for each in depths if each not in long], limit)
    lanes = [_of_lane(project, depth, lane) for depth in long for lane in queues.lane_names(depth)]
    return merge(map(_entry, short), *map(chain.from_iterable, lanes))


def _entry(view: jobs.JobView) -> _Entry:
    return *Position.of(view.job), json.dumps(documents.job(view))


def _of_lane(project: Project, depth: Depth, lane: str) -> Iterator[list[_Entry]]:
    db, task, after = project.state.db, depth.task, None
    present = tasks.anywhere(db, project.state.host, [task]).get(task)
    mask = jobs.mask(project, tasks.stats_by_id(db, [task])[task].name, present)
    while rows := queues.outlines(db, depth, lane, JOBS_PER_READ, after, project.state.now()):
        after = Position(*rows[-1][:3])
        samples = {rank: id for rank, _, id, payload in rows if payload}  # One job for each priority.
        found = queues.ready_among(db, [*samples.values(), *[id for _, _, id, payload in rows if not payload]])
        views = {view.job.id: view for view in jobs.views(project, found)}
        if not all(id in views and _is_as_posted(views[id].job) for id in samples.values()):  # It has started since.
            yield sorted(map(_entry, jobs.views(project, queues.ready_among(db, [row[2] for row in rows]))))
            continue
        templates = {rank: _Template.of(views[id]) for rank, id in samples.items()}
        entries = []
        for (rank, run_at, id, _), payload in zip(rows, mask.documents([row[3] or "" for row in rows]), strict=True):
            if payload:
                after_id, after_time = templates[rank]
                if not (payload.isascii() and payload.isprintable()):
                    payload = json.dumps(json.loads(payload))
                entries.append((rank, run_at, id, f'{{"id": {id}{after_id}{iso(run_at)}{after_time}{payload}}}'))
            elif id in views:
                entries.append(_entry(views[id]))
        yield entries


def _is_as_posted(job: Job) -> bool:
    return job.attempt == 1 and all(getattr(job, name) is None for name in queues.OWN_FIELDS)
