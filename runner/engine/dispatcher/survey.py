"""The first step of a claim. One round trip reads the slots that are taken, and the jobs that are first in line."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from runner.engine.cluster.leases import Leases
from runner.engine.dispatcher.limits import Load
from runner.engine.dispatcher.lines import LINES_FOR_ROOM
from runner.engine.dispatcher.prefetch import MAX_DEPTH
from runner.engine.launchers import Launchers
from runner.engine.registry import Registry
from runner.model.job import Job
from runner.model.run import Claim
from runner.model.task import Allowance
from runner.store import tasks
from runner.store.dispatch import replacements, slots
from runner.store.dispatch.replacements import Replacement
from runner.store.dispatch.workers import WorkerKey
from runner.store.queue import cancellations, jobs, rates, ready
from runner.store.queue.ready import Candidate, Finder
from runner.store.records import claims
from runner.store.state import State

HOST_SILENCE_MS = 3000  # No work is left for a host that has not been heard from for this long.
LANES_WHEN_FULL = 64  # A host that was full has room for few jobs, so it looks at this many lanes at a time, in turn.
UNJUDGED_PER_CYCLE = 10_000  # About a second's work. The lease must be renewed in between.


class Survey(NamedTuple):
    candidates: list[Candidate]
    load: Load
    unfinished: Mapping[WorkerKey, Sequence[Claim]]  # The runs of this engine's busy workers, in order.
    paused: Collection[int]  # Among the tasks that have prefetched runs.
    lines_elsewhere: list[str]  # Those whose jobs only other engines can take.
    is_shared: bool
    stop_requests: list[tuple[int, str]]
    first_delayed: tuple[int, int] | None  # Its time and its id.
    restarts: dict[int, int]  # How often each task has been restarted, if ever.
    replacements: list[Replacement]  # Those that have yet to be carried out.
    cancelled: set[int]  # The tasks with a cancelled queue that has yet to be swept.


class Surveyor:
    def __init__(self, state: State, launchers: Launchers, leases: Leases) -> None:
        self._state, self._launchers, self._leases = state, launchers, leases
        self.saw_all_lanes = True  # In the latest survey.
        self._lanes_after = ""
        self._unjudged_after: Job | None = None
        self._lines: set[str] = set()  # Those that were last known to have jobs.
        self._passed_over: set[tuple[int, str]] = set()  # Tasks and kinds.
        self._with_jobs: set[int] = set()  # The tasks that last had a job to look at. Only their rates are read.
        self.left_out: set[int] = set()  # Jobs.

    @property
    def has_more_unjudged(self) -> bool:
        return self._unjudged_after is not None

    def expect(self, lines: Iterable[str]) -> None:
        """Jobs were put into these lines."""
        self._lines.update(lines)

    def pass_over(self, stuck: Iterable[Job]) -> bool:
        """Until the next audit, read the lines as if these jobs, and their tasks' others of that kind, were not there.

        True if that is news.
        """
        new = {(job.task, job.kind) for job in stuck} - self._passed_over
        self._passed_over |= new
        return bool(new)

    def leave_out(self, locked: Collection[Job]) -> None:
        """As `pass_over`, but they are not read in any other way either."""
        self.pass_over(locked)
        self.left_out.update(job.id for job in locked)

    def survey(self, registry: Registry, only_job: int | None, was_full: bool, audit: bool) -> Survey:
        """With `audit`, it also reads the jobs whose task could not start."""
        if audit:
            self._passed_over, self.left_out = set(), set()
        db, host, unfinished = self._state.db, self._state.host, self._launchers.unfinished()
        finder = Finder(db, host, self._state.now() - HOST_SILENCE_MS, self._passed_over)
        # The slots come first, so that a job that another host is claiming does not seem to wait for its own run.
        taken, stops, delayed = slots.every(db), claims.stop_requests(db, host), ready.next_delayed(db)
        paused = tasks.paused_ids(db, {key.task for key, runs in unfinished.items() if len(runs) > 1})
        replacing, allowances = replacements.pending(db), self._allowances(registry)
        restarts, cancelling = tasks.restart_counts(db), cancellations.closed_queues(db)
        if only_job:
            found, firsts = list(finder.by_id(only_job)), {}
        else:
            room = registry.settings.max_parallel - len(unfinished)
            new, waiting = finder.unjudged(UNJUDGED_PER_CYCLE, self._unjudged_after), finder.first_waiting()
            others = [finder.waiting_in(line, room) for line in LINES_FOR_ROOM & self._lines if room > 1]
            others += [finder.of_stalled_tasks()] if audit else []
            heads = self._some_lane_heads(finder, registry) if was_full else self._all_lane_heads(finder)
            firsts = dict(waiting)
            self._lines = set(firsts)
            found = [*chain(self._note_page(new), filter(None, firsts.values()), *others), *heads]
        if cancelled := set(cancelling):
            found = [each for each in found if (each.job.task, each.job.queue) not in cancelled]
        self._with_jobs = {each.job.task for each in found}
        load = Load(taken, host, registry.settings, self._leases.silent_hosts, self._leases.position, dict(allowances))
        load.key_ahead = ready.waiting_for_keys(db, (each.job for each in found))
        return Survey(
            list({each.job.id: each for each in found if each.job.id not in self.left_out}.values()),
            load,
            unfinished,
            set(paused),
            [line for line, first in firsts.items() if first is None],
            db.shared,
            list(stops),
            next(delayed, None),
            dict(restarts),
            list(replacing),
            {task for task, _ in cancelled},
        )

    def _allowances(self, registry: Registry) -> Iterator[tuple[int, Allowance]]:
        db, queries = self._state.db, {}
        for task in filter(None, map(registry.tasks.get, self._with_jobs)):
            if rate := task.spec.rate:
                queries[task.id] = rates.allowance(db, task.id, rate, self._state.now(), task.spec.workers * MAX_DEPTH)
        return ((id, next(query)) for id, query in queries.items())

    def _note_page(self, unjudged: Iterator[Candidate]) -> list[Candidate]:
        page = list(unjudged)
        self._unjudged_after = page[-1].job if len(page) == UNJUDGED_PER_CYCLE else None
        return page

    def _all_lane_heads(self, finder: Finder) -> list[Candidate]:
        self._lanes_after, self.saw_all_lanes = "", True
        return list(finder.lane_heads())

    def _some_lane_heads(self, finder: Finder, registry: Registry) -> list[Candidate]:
        """Listeners need no room, so theirs are always read."""
        after = self._lanes_after
        of_listeners = [finder.lane_head(listener.id, "") for listener in registry.listeners]
        heads = list(finder.lane_heads(after, LANES_WHEN_FULL))
        lanes = [jobs.lane(head.job.task, head.job.queue, head.job.host) for head in heads]
        self._lanes_after = max(lanes) if len(lanes) == LANES_WHEN_FULL else ""
        self.saw_all_lanes = not (after or self._lanes_after)
        return [*heads, *chain(*of_listeners)]
