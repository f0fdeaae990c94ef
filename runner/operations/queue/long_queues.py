"""Cancels whole queues at once, where going through their jobs would take long. See store/queue/cancellations.py."""

from collections import defaultdict
from collections.abc import Sequence

from runner.model.audit import Action
from runner.operations.actions import control
from runner.operations.project import Project
from runner.operations.team import audit
from runner.store.backends.database import Database
from runner.store.queue import cancellations, jobs, queues
from runner.store.queue.cancellations import Cancellation, TaskQueue
from runner.store.queue.queues import Depth, Span

MIN_JOBS = 50_000  # In all. Fewer are cancelled row by row within a second.


def cancel(project: Project, chosen: Sequence[Depth], reason: str) -> tuple[int, Sequence[Depth]]:
    """Returns how many jobs it cancelled, and the lanes that it has left to the caller."""
    db, now = project.state.db, project.state.now()
    if sum(depth.jobs for depth in chosen) < MIN_JOBS or not (whole := _whole_queues(db, chosen)):
        return 0, chosen
    by_task = defaultdict(list)
    for (task, _), span in whole.items():
        by_task[task].append(span)
    with db.transaction():
        cancellations.add(db, [Cancellation(*queue, now, span.last) for queue, span in whole.items()])
        running = set(queues.running_and_cancelled(db))
        jobs.cancel(db, running, even_running=True, at=now)
        audit.record(project, Action.CANCEL, {id: audit.spanned("job", *_joined(its)) for id, its in by_task.items()})
    control.stop_runs_of(project, running, reason)
    return sum(span.jobs for span in whole.values()), [each for each in chosen if (each.task, each.queue) not in whole]


def _whole_queues(db: Database, chosen: Sequence[Depth]) -> dict[TaskQueue, Span]:
    """Those that have jobs in none but the chosen states, and too many for the audit log to name each."""
    last = db.last_id("jobs")  # Jobs that are posted from here on stay.
    wanted = {(depth.task, depth.queue, depth.state) for depth in chosen}
    tasks = {depth.task for depth in chosen}
    present = queues.depths(db, min(tasks) if len(tasks) == 1 else None)
    partly = {(each.task, each.queue) for each in present if (each.task, each.queue, each.state) not in wanted}
    queries = [(each, queues.spans(db, each, last)) for each in present if (each.task, each.queue) not in partly]
    found: defaultdict[TaskQueue, list[Span]] = defaultdict(list)
    for depth, spans in queries:
        found[depth.task, depth.queue] += spans
    joined = {queue: _joined(spans) for queue, spans in found.items() if spans}
    return {queue: span for queue, span in joined.items() if span.jobs > audit.MAX_NUMBERS_NAMED}


def _joined(spans: Sequence[Span]) -> Span:
    counts, firsts, lasts = zip(*spans, strict=True)
    return Span(sum(counts), min(firsts), max(lasts))
