"""Finds the incidents that no run reports: overdue tasks, broken headers and files, and failures without an alert."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Protocol

from runner.model.job import JobState, Kind
from runner.model.listing import Listing
from runner.model.run import Run
from runner.model.settings import Settings
from runner.model.task import Problem, Task, TaskStats
from runner.notify import targets
from runner.notify.channels.table import Topic
from runner.notify.incidents import IncidentKind, Incidents
from runner.schedule.timeline import deadline_after
from runner.store import alerts, hosts, tasks
from runner.store.alerts import AlertData, Incident
from runner.store.backends.database import Database
from runner.store.queue import jobs
from runner.store.records import runs
from runner.store.state import State

_CHECK_INTERVAL_MS = 10_000
_HOST_TIMEOUT_MS = 3_600_000  # The problems of a host that has been silent for longer no longer count.


class Registry(Protocol):
    """This host's tasks. It is replaced, never changed."""

    @property
    def tasks(self) -> Mapping[int, Task]: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def listing(self) -> Listing | None: ...


class Monitor:
    """Watches the tasks of one registry. A new registry needs a new monitor."""

    def __init__(self, state: State, registry: Registry) -> None:
        self.registry, self._state, self._db = registry, state, state.db
        self.next_check_at = 0
        self._has_checked = False
        has_targets = partial(targets.exist, Topic.INCIDENTS, settings=registry.settings)
        self._project_has_targets = has_targets(None)
        self._tasks = {id: task for id, task in registry.tasks.items() if has_targets(task.spec)}
        self._expected = [task for task in self._tasks.values() if task.good and task.spec.expect_every]
        self._broken = [task for task in self._tasks.values() if task.problems]
        self._files: dict[str, list[Problem]] = defaultdict(list)
        for problem in registry.listing.problems if registry.listing and self._project_has_targets else ():
            self._files[_file_key(problem)].append(problem)

    def check(self) -> None:
        """Reads without the write lock. Only if something has changed does it take the lock, read again and save."""
        self.next_check_at = self._state.now() + _CHECK_INTERVAL_MS
        if (self._tasks or self._project_has_targets) and (changed := self._observe_all().changed):
            with self._db.write():
                tasks.lock(self._db, {task for task, _, _ in changed})
                self._observe_all().save()
        self._has_checked = True

    def _observe_all(self) -> Incidents:
        now = self._state.now()
        incidents = Incidents(self._db, self.registry.settings, now, alerts.incidents(self._db))
        still_open = [incident for incident in incidents.known.values() if incident.is_open]
        failed = [each.task for each in still_open if each.kind == IncidentKind.FAILED and each.task in self._tasks]
        stats_by_id = tasks.stats_by_id(self._db, [task.id for task in self._expected] + failed)
        for id in failed:
            # A success does not close a flapping incident at once, so it is closed here.
            if not (stats := stats_by_id[id]).streak:
                incidents.observe(IncidentKind.FAILED, self._tasks[id], False, partial(_success_facts, stats))
        if not self._has_checked:
            self._find_unreported_failures(incidents, reported=set(failed))
        pause_ends = _pause_ends(self._db) if self._expected else {}
        for task in self._expected:
            self._check_overdue(incidents, task, stats_by_id[task.id], pause_ends.get(task.id, 0), now)
        for task in self._broken:
            incidents.observe(IncidentKind.BROKEN, task, True, partial(_problem_facts, task.problems))
        for file, problems in self._files.items():
            incidents.observe(IncidentKind.BROKEN, file, True, partial(_problem_facts, problems))
        for incident in still_open:
            if incident.kind == IncidentKind.BROKEN:
                self._check_fixed(incidents, incident, now)
        return incidents

    def _find_unreported_failures(self, incidents: Incidents, reported: set[int]) -> None:
        """While no runner was up, a command without the `notify` setting may have recorded a failure."""
        for stats in tasks.stats_by_id(self._db).values():
            task = self._tasks.get(stats.id)
            if task and stats.streak >= task.spec.alert_after and task.id not in reported:
                run = runs.get(self._db, stats.last_failure or 0)
                if run and not self._will_retry(run):
                    incidents.observe(IncidentKind.FAILED, task, True, partial(_failure_facts, run, stats))

    def _will_retry(self, run: Run) -> bool:
        job = jobs.get(self._db, run.job or 0)
        return job is not None and job.state != JobState.FAILED and (job.kind != Kind.LOOP or job.attempt > run.attempt)

    def _check_overdue(self, incidents: Incidents, task: Task, stats: TaskStats, pause_end: int, now: int) -> None:
        is_idle = overdue_at(task, stats._replace(paused=False), now) is None
        idle = incidents.update(incidents.get(task.id, IncidentKind.IDLE), is_idle)
        if pause_end > now:
            self.next_check_at = min(self.next_check_at, pause_end)
        if (deadline := overdue_at(task, stats, now, resumed_at=max(idle.at, pause_end))) is None:
            return
        if now >= deadline:
            facts = {"expect_every": task.spec.expect_every, "last_success": stats.succeeded_at}
            incidents.observe(IncidentKind.OVERDUE, task, True, facts.copy)
            return
        self.next_check_at = min(self.next_check_at, max(deadline, now + 500))
        if (stats.succeeded_at or 0) >= incidents.get(task.id, IncidentKind.OVERDUE).at:
            incidents.observe(IncidentKind.OVERDUE, task, False, partial(_success_facts, stats))

    def _check_fixed(self, incidents: Incidents, incident: Incident, now: int) -> None:
        """In a rolling deploy, it is fixed once no host has it broken."""
        db, host, seen_since = self._db, self._state.host, now - _HOST_TIMEOUT_MS
        if not incident.task:
            if self.registry.listing and incident.file not in self._files:
                others = [other for other in hosts.every(db) if other.id != host and other.seen_at >= seen_since]
                if all(_file_key(problem) != incident.file for other in others for problem in other.problems):
                    incidents.observe(IncidentKind.BROKEN, incident.file, False, dict)
        elif task := self._tasks.get(incident.task):
            if not (task.problems or hosts.is_broken_elsewhere(db, task.id, host, seen_since)):
                incidents.observe(IncidentKind.BROKEN, task, False, dict)
        elif not hosts.having(db, incident.task):
            incidents.update(incident, False)  # The task was deleted, not fixed, so there is no alert.


def _file_key(problem: Problem) -> str:
    return problem.file[-500:]  # PostgreSQL limits the length of an indexed value.


def _success_facts(stats: TaskStats) -> AlertData:
    return {"run": stats.last_success, "status": "succeeded"}


def _failure_facts(run: Run, stats: TaskStats) -> AlertData:
    facts: AlertData = {"run": run.id, "status": run.status, "host": run.host, "exit_code": run.exit_code}
    if run.ended_at:
        facts |= {"at": run.ended_at, "duration": max(run.ended_at - (run.started_at or run.ended_at), 0)}
    return facts | {"reason": run.reason or "", "failures": stats.streak}


def _problem_facts(problems: Iterable[Problem]) -> AlertData:
    return {"reason": "\n".join(map(str, list(problems)[:5]))}


def overdue_at(task: Task, stats: TaskStats, now: int, resumed_at: int = 0) -> int | None:
    """The time from which the task is overdue. None if it has no `@expectEvery`, or is not meant to run at present."""
    spec, timing = task.spec, task.spec.timing
    has_expired = timing.last is not None and now > timing.last
    if not spec.expect_every or stats.paused or task.held or not spec.enabled or has_expired:
        return None
    since = max(stats.succeeded_at or 0, stats.first_seen, timing.first or 0, resumed_at)
    return deadline_after(timing, since, spec.expect_every)


def resume_times(db: Database) -> dict[int, int]:
    """Each task's `resumed_at`: when it was last paused or idle. The monitor records the latter, if it has alerts."""
    idle = {each.task: each.at for each in alerts.incidents(db) if each.kind == IncidentKind.IDLE and not each.is_open}
    return idle | {id: max(end, idle.get(id, 0)) for id, end in _pause_ends(db).items()}


def _pause_ends(db: Database) -> dict[int, int]:
    return {id: span.end for id, span in tasks.paused_spans(db).items() if span.end}
