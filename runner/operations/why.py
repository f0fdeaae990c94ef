"""Why a task did or did not run, in a few sentences."""

import shlex
from datetime import datetime

from runner.model.block_reason import BlockReason
from runner.model.host import EACH_HOST
from runner.model.job import JobState, Kind
from runner.model.run import Run, Status
from runner.model.task import Task
from runner.model.text import counted, outcome
from runner.operations.actions import pauses
from runner.operations.history import run_notes
from runner.operations.project import Project
from runner.operations.queue import job_waits
from runner.operations.task_state import status, waiting
from runner.operations.task_state.pipelines import Pipelines
from runner.schedule.durations import format_duration, span
from runner.schedule.exceptions import end_of_exceptions, exception_at
from runner.schedule.zones import parse_zone
from runner.store.queue import queues
from runner.store.records import runs

RECENT_RUNS = 20
PIPELINES_NAMED = 3

_BLOCK_TEXTS = {
    BlockReason.PAUSED: "`scriptrunner resume` lets it start again.",
    BlockReason.DISABLED: "It has `@enabled false`, so only `scriptrunner run` starts it.",
}


def why(project: Project, task: Task) -> list[str]:
    with project.state.db.snapshot():
        return _Explanation(project, task).sentences()


class _Explanation:
    def __init__(self, project: Project, task: Task) -> None:
        self._project, self._db, self._task, self._now = project, project.state.db, task, project.state.now()
        self._zone = parse_zone(task.spec.timing.timezone)
        self._view = status.views(project, [task])[0]

    def sentences(self) -> list[str]:
        present = [self._kept_settings(), self._queue(), self._triggers(), self._exception(), *self._pipelines()]
        return list(filter(None, [*self._past(), *present, *self._pauses(), self._old_version(), self._future()]))

    def _time(self, moment: int | None) -> str:
        when = datetime.fromtimestamp((moment or 0) // 1000, self._zone)
        day = "" if when.date() == datetime.fromtimestamp(self._now // 1000, self._zone).date() else "%Y-%m-%d "
        return f"{when:{day}%H:%M{':%S' if when.second else ''}}"

    def _past(self) -> list[str]:
        """Its latest run, and the latest time that it missed since the run before that."""
        recent = runs.latest(self._db, RECENT_RUNS, [self._task.id])
        ran = next((run for run in recent if run.status != Status.SKIPPED), self._view.last)
        missed = next((run for run in recent[:2] if run.status == Status.SKIPPED), None)
        sentences = [self._missed(missed)] if missed else []
        if ran and not (missed and missed.blocked_by == ran.id and ran.status == Status.RUNNING and not ran.is_stuck):
            ran_goes_first = missed and missed.id < ran.id and ran.status != Status.RUNNING
            sentences.insert(0 if ran_goes_first else len(sentences), self._ran(ran))
        return sentences or [f"It has not run since it was first seen, at {self._time(self._view.stats.first_seen)}."]

    def _ran(self, run: Run) -> str:
        missed = run_notes.made_up_for(run, self._time)
        made_up = f" It is a catch-up: {missed}." if missed else ""
        if run.status == Status.RUNNING:
            stuck = " It is stuck: it has held up due times, and `scriptrunner stop` ends it." if run.is_stuck else ""
            return f"Run {run.id} has been running since {self._time(run.started_at)}.{made_up}{stuck}"
        ending = outcome(run.status, span((run.ended_at or 0) - (run.started_at or 0)), run.reason).rstrip(".")
        streak = self._view.stats.streak
        repeats = f" That makes {streak:,} failures in a row." if streak > 1 else ""
        return f"Run {run.id} started at {self._time(run.started_at)} and {ending}.{made_up}{repeats}"

    def _missed(self, run: Run) -> str:
        if run.missed == 1:
            subject = f"{self._time(run.scheduled_for)} was"
        else:
            count = f"{run.missed:,}" if run.missed else "Over 1,000"
            subject = f"{count} times from {self._time(run.scheduled_for)} to {self._time(run.missed_until)} were"
        catchup = run.catchup
        if catchup and catchup.isdigit():
            catchup = f"{format_duration(int(catchup))} (only the latest time, and at most that late)"
        texts: dict[str, str] = {
            BlockReason.PAUSED: "the task was paused",
            BlockReason.RUNNER_DOWN: "the runner was down" + (f", and @catchup was {catchup}" if catchup else ""),
            BlockReason.INACTIVE: "the bootstrap's active() returned false",
        }
        reason = texts.get(run.reason or "", (run.reason or "").removeprefix(f"{BlockReason.OVERLAP}: "))
        if reason.startswith(f"{BlockReason.EARLIER_STEP}: "):
            listing = f"see `scriptrunner runs --pipeline {run.pipeline}`"
            return f"It was skipped in pipeline {run.pipeline}, because {reason.partition(': ')[2]}; {listing}."
        if reason.startswith(f"{BlockReason.EXCEPTED}: "):
            reason = f"the task has @except {reason.partition(': ')[2]}"
        if run.blocked_by and (blocker := runs.get(self._db, run.blocked_by)):
            since = self._time(blocker.started_at)
            if blocker.status == Status.RUNNING:
                reason = f"run {blocker.id} has been running since {since}"
            else:
                reason = f"run {blocker.id} was running, from {since} to {self._time(blocker.ended_at)}"
        return f"{subject} skipped: {reason}."

    def _old_version(self) -> str:
        if not (old := [str(run.id) for run in self._view.outdated]):
            return ""
        runs = f"Run {old[0]} is" if len(old) == 1 else f"Runs {', '.join(old)} are"
        fix = f"`scriptrunner restart {shlex.quote(self._task.spec.name)}` starts the new one now"
        return f"{runs} running an old version of its script; {fix}."

    def _kept_settings(self) -> str:
        if self._task.problems and not self._task.broken:
            return f"It keeps its last good settings, because of {str(self._task.problems[0]).rstrip('.')}"
        return ""

    def _queue(self) -> str:
        counts = dict.fromkeys((JobState.READY, JobState.DELAYED, JobState.FAILED), 0)
        for depth in (depths := queues.depths(self._db, self._task.id)):
            if depth.state in counts:
                counts[JobState(depth.state)] += depth.jobs
        parts = [f"{counted(count, 'job')} {state}" for state, count in counts.items() if count]
        return f"It has {', '.join(parts)}; see `scriptrunner jobs`.{self._first_wait(depths)}" if parts else ""

    def _first_wait(self, depths: list[queues.Depth]) -> str:
        """For the first ready job that a key or a limit holds up, unless the whole task is blocked."""
        ready = [depth for depth in depths if depth.state == JobState.READY and not self._view.block]
        heads = [job for depth in ready for job in queues.front(self._db, depth, 1)]
        waits = job_waits.of_jobs(self._project, heads, {self._task.id: self._task})
        return f" Job {min(waits)} waits: {waits[min(waits)]}." if waits else ""

    def _triggers(self) -> str:
        count = sum(job.kind == Kind.AFTER and job.run is None for job in self._view.waiting)
        return f"It has {counted(count, 'trigger')} waiting." if count else ""

    def _exception(self) -> str:
        timing = self._task.spec.timing
        if self._view.block or not (exception := exception_at(timing, self._now)):
            return ""
        end = end_of_exceptions(timing, self._now)
        return f"It starts nothing{f' until {self._time(end)}' if end else ''}, because of @except {exception.cause}."

    def _pipelines(self) -> list[str]:
        awaited = Pipelines(self._project).awaited_by(self._task) if self._task.spec.upstream else {}
        sentences = [f"In pipeline {id} it waits for {', '.join(names)}." for id, names in awaited.items()]
        more = ["It waits in later pipelines too."] if len(sentences) > PIPELINES_NAMED else []
        return sentences[:PIPELINES_NAMED] + more

    def _pauses(self) -> list[str]:
        view = self._view
        described = [f"It is paused {pauses.in_words(pause, self._time, with_start=True)}" for pause in view.pauses]
        exempt = ["It was resumed during a wider pause, which holds other tasks."] if view.is_exempt else []
        return [f"{sentence.rstrip('. ')}." for sentence in described] or exempt

    def _future(self) -> str:
        task, view, spec = self._task, self._view, self._task.spec
        if task.is_removed:
            return (
                f"Its file is gone, so it will not start again; `scriptrunner stop {shlex.quote(spec.name)}` ends it."
            )
        if task.broken:
            return f"It cannot start until this is mended: {task.problems[0]}"
        if view.block:
            return _BLOCK_TEXTS.get(view.block.reason, f"It is {str(view.block).rstrip('.')}.")
        coming = f"It is next due at {self._time(view.next_at)}" if view.next_at and view.next_at > self._now else ""
        if not status.has_runner(self._project, spec):
            where = f" on a host that matches @host {spec.host}" if spec.host not in ("", EACH_HOST) else ""
            absent = f"runner is up{where}: start `scriptrunner watch`, or call `scriptrunner tick`."
            return f"{coming}, but no {absent}" if coming else f"No {absent}"
        job = view.waiting[0] if view.waiting else None
        if job and job.run_at < self._now - 500 and not exception_at(spec.timing, self._now):
            awaited = waiting.awaited(self._project, task, job)
            return f"It has been due since {self._time(job.run_at)}, and waits for {awaited}."
        if job and job.attempt > 1:
            return f"Attempt {job.attempt} starts at {self._time(job.run_at)}."
        if coming:
            return f"{coming}."
        if spec.is_loop:
            return ""
        if spec.timing.schedules:
            return f"It has no coming time ({status.trigger_in_words(spec)})."
        if spec.upstream or spec.on_file:
            return f"It starts {'' if spec.upstream else 'for '}{status.trigger_in_words(spec)}."
        if spec.listener:
            return "It starts for each event that it listens to."
        return f"It starts when it is run, or when a job is posted to it{' or to its webhook' if spec.webhook else ''}."
