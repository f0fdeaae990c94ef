"""Runs a folder's tasks for a test, with the runner's own catalog, launcher and rules, but none of its state."""

import itertools
import json
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from runner.catalog.catalog import Catalog
from runner.catalog.environment.variables import runner_environment
from runner.config.inputs import checked_inputs
from runner.engine import registry
from runner.engine.command import run_env
from runner.engine.command.job_inputs import input_variables, with_arguments
from runner.engine.command.job_secrets import with_secrets
from runner.engine.command.resolver import Resolver
from runner.engine.completion.retries import Transition, decide_transition, retry_request
from runner.launcher.protocol import Ended, Output, Program, Reported, Returned, Start
from runner.model.errors import NotFound, UserError, WrongUse
from runner.model.job import Kind
from runner.model.job_snapshot import JobQuery, JobSnapshot
from runner.model.post import PostError, PostRequest, PostResult
from runner.model.run import FAILURES, Claim, Status, Worker
from runner.model.seen_file import FILE_KEY
from runner.model.task import Rate, Task
from runner.operations import lookup
from runner.operations.posting import enqueue
from runner.operations.project import Project, require_folder
from runner.operations.queue import job_snapshots
from runner.sdk import job_client, posting
from runner.sdk.context import read_cursor, write_cursor
from runner.sdk.routing import CAPTURE_VARIABLE
from runner.store.queue import job_records, jobs
from runner.store.state import State
from runner.testing import django_databases, lookups
from runner.testing.executor import Executor
from runner.testing.jobs import Job, Queue, Result, decoded
from runner.testing.pipeline import Pipeline
from runner.testing.transactions import OpenTransactions


class Sandbox:
    """While it is open, `runner.post` and `runner.job`, in the test and in its runs, use `self.queue`."""

    def __init__(self, tasks: str | os.PathLike[str] = "tasks", *, env: str | None = None) -> None:
        """`env` chooses an `[env.NAME]` overlay."""
        self._queue = Queue(self._run_job, self._rate_of)
        self._transactions = OpenTransactions()
        self._lock = threading.RLock()
        self._run_ids = itertools.count(1)
        self._workers: defaultdict[int, Worker] = defaultdict(Worker)
        self._own_job_ids = itertools.count(-1, -1)  # Negative, so that none is the id of a posted job.
        self._posts_go_to = self._queue  # During a run of a pipeline, that pipeline.
        self._posting_task: str | None = None
        self._cursors: dict[int, str] = {}
        self._pipelines: list[Pipeline] = []
        self._running: list[Task] = []  # Each but the last waits for a job.
        self._executors: list[Executor] = []  # One for each of those.
        with ExitStack() as stack:
            folder = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="scriptrunner-", ignore_cleanup_errors=True)
            )
            self._catalog = Catalog({"tasks": os.fspath(tasks), "state": folder, "env": env})
            require_folder(self._catalog.settings)
            self._registry = registry.Registry(self._catalog.settings, ())
            self._programs, self._inherited = Resolver(self._catalog.settings), runner_environment()
            self._refusal_file = Path(folder, "refusal")
            self._folder = folder
            stack.callback(self._close_executors)
            stack.callback(self._transactions.close)
            # Names and posts are checked by the real code, on a database of its own: never the project's.
            self._state = State(folder)
            self._thread = threading.current_thread()
            stack.callback(self._state.db.close)
            for router in (posting.router, job_client.router):
                stack.callback(setattr, router, "capture", router.capture)
            posting.router.capture, job_client.router.capture = self._post, self._look_up
            self._cleanup = stack.pop_all()

    @property
    def queue(self) -> Queue:
        """With the jobs of the transactions that have committed by now."""
        with self._lock:
            if self._transactions.settle() and self._queue.immediate and not self._running:
                self._queue.run_queued()
            return self._queue

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def run(
        self,
        task: str,
        payload: object = None,
        *,
        args: Sequence[str] = (),
        file: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        **context: Any,
    ) -> Result:
        """Run a task once, with its hooks, and then the jobs that it posted.

        The payload's keys give its inputs. `args` adds arguments, and `env` variables. `file` is a file that has
        arrived for an `@onFile` task. The other keywords are attributes of `runner.Context`, such as `iterations=3`,
        and for a listener also `event` and `title`.
        """
        if "inputs" in context:
            raise TypeError("give the inputs as the payload, as in run('purge', {'customer': 42})")
        with self._lock:
            found, text = self._checked(task, payload, file)
            result = self._perform(found, self._claim(found, Kind.MANUAL), text, context, env or {}, args)
            if self._queue.immediate:
                self._queue.run_queued()
            return result

    def run_pipeline(
        self,
        task: str,
        payload: object = None,
        *,
        args: Sequence[str] = (),
        file: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        scheduled_for: datetime | None = None,
    ) -> Pipeline:
        """Run a task, with the steps that follow it and the jobs that they post. `env` is for all of them."""
        with self._lock:
            found, text = self._checked(task, payload, file)
            pipeline = Pipeline(
                self._run_job, self._rate_of, lambda: self._registry.graph, self._full_name, self._own_job_ids
            )
            pipeline.env, pipeline.scheduled_for = dict(env or {}), scheduled_for
            first = Job(next(self._own_job_ids), found.spec.name, decoded(text), None, "", 0, kind=Kind.MANUAL)
            first.args, first.payload_text = args, text
            self._pipelines.append(pipeline)
            pipeline.add(first)
            pipeline.run_queued()
            return pipeline

    def _checked(self, name: str, payload: object, file: str | os.PathLike[str] | None) -> tuple[Task, str | None]:
        """The task, and the text of the payload."""
        if file is not None:
            if payload is not None:
                raise TypeError("a file's job has the file as its payload; give one of the two")
            payload = {FILE_KEY: os.path.abspath(file)}
        text = None if payload is None else enqueue.checked_payload(posting.payload_text(payload))
        with self._project() as project:
            task = self._usable(project, name)
        if file is not None and not task.spec.on_file:
            raise UserError(f"{task.spec.name} takes no files; give it an @onFile tag")
        checked_inputs(task.spec, text)
        return task, text

    def _full_name(self, name: str) -> str:
        with self._lock, self._project() as project:
            return lookup.task(project, name).spec.name

    @contextmanager
    def _project(self) -> Iterator[Project]:
        """The sandbox's project, after a fresh scan of the task folder."""
        with ExitStack() as stack:
            state = self._state
            if threading.current_thread() is not self._thread:
                state = state.reopened()
                stack.callback(state.db.close)
            listing = self._catalog.scan()
            if listing is not self._registry.listing:
                with state.db.write():
                    self._registry, _ = registry.apply_listing(state, self._registry, listing, "", state.now())
            yield Project(listing.settings, state, {})

    def _usable(self, project: Project, name: str) -> Task:
        if (task := lookup.task(project, name)).problems:
            raise UserError(str(task.problems[0]))
        return self._registry.tasks[task.id]

    def _post(self, request: PostRequest) -> PostResult:
        with self._lock:
            posted = self._accept(request)
            if self._queue.immediate:
                self._queue.run_queued()
            return posted

    def _accept(self, request: PostRequest) -> PostResult:
        self._transactions.settle()
        try:
            with self._project() as project:
                self._usable(project, request.task)
                result = enqueue.post_request(project, request._replace(is_pending=False))
                stored = [
                    job_records.find(project.state.db, posted.id) for posted in result.jobs if not posted.duplicate
                ]
        except UserError as error:
            raise PostError(str(error)) from None
        queue, parent_task = self._posts_go_to, self._posting_task

        replacing = {made.id for made, post in zip(result.jobs, request.posts, strict=True) if post.options.replace}

        def add() -> None:
            for key in {new.key for new in stored if new and new.id in replacing}:
                queue.cancel_key(result.task, key)
            for new in filter(None, stored):
                job = Job(new.id, result.task, decoded(new.payload), new.name, new.queue, new.run_at - new.queued_at)
                job.payload_text, job.parent_task = new.payload, parent_task
                job.key, job.priority = new.key, new.priority
                queue.add(job)

        def free_names() -> None:
            with self._project() as project, project.state.db.transaction():
                jobs.cancel(project.state.db, [new.id for new in stored if new])

        if request.test_conninfo is not None:
            return result._replace(pending=self._transactions.hold(request.test_conninfo, add, free_names))
        add()
        return result

    def _look_up(self, query: JobQuery) -> JobSnapshot:
        with self._lock:
            with self._project() as project:
                stored = job_snapshots.snapshot(project, query.job) if query.job >= 0 else None
            for queue in (self.queue, *self._pipelines):
                for job in (job for job in queue.jobs if job.id == query.job):
                    if query.wait_s:
                        lookups.run_for_wait(queue, job, query.wait_s, self._has_free_worker)
                    return lookups.snapshot(job, stored, query.is_full)
        raise NotFound(
            f"there is no job {query.job}: the fixture's `run` makes none, and `connection` only at the commit"
        )

    def _rate_of(self, name: str) -> Rate | None:
        return task.spec.rate if (task := self._registry.by_name.get(name)) else None

    def _has_free_worker(self, name: str) -> bool:
        busy = [task for task in self._running if task.spec.name == name]
        return not busy or len(busy) < busy[0].spec.workers

    def _run_job(self, job: Job, pipeline: Pipeline | None = None) -> Transition:
        with self._lock:
            with self._project() as project:
                task = self._usable(project, job.task)
                claim = self._claim(task, job.kind, job.id)._replace(attempt=job.attempt, queue=job.queue, key=job.key)
                if job.key and job.name:  # It no longer waits, so a post that replaces its key does not free its name.
                    with project.state.db.transaction():
                        jobs.mark_running(project.state.db, [claim])
            if pipeline is None:
                result = self._perform(task, claim, job.payload_text, {}, {})
            else:
                result = self._perform_in(pipeline, task, claim, job)
        job.runs.append(result)
        errors = self._workers[task.id].consecutive_errors
        ending = result.status, result.continues, errors, retry_request(result.retry)
        return decide_transition(claim._replace(started_at=0), task.spec, *ending)

    def _perform_in(self, pipeline: Pipeline, task: Task, claim: Claim, job: Job) -> Result:
        try:
            checked_inputs(task.spec, job.payload_text)
        except WrongUse as error:  # As under a runner, a step that lacks an input fails without starting.
            return Result(job.task, Status.FAILED.value, None, "", "", str(error), None, None, False, None)
        time = None if job.kind == Kind.POSTED else pipeline.scheduled_for
        claim = claim._replace(
            pipeline=pipeline.jobs[0].id, scheduled_for=round(time.timestamp() * 1000) if time else None
        )
        before = self._posts_go_to, self._posting_task
        self._posts_go_to, self._posting_task = pipeline, job.task
        try:
            return self._perform(task, claim, job.payload_text, {}, pipeline.env, job.args)
        finally:
            self._posts_go_to, self._posting_task = before

    def _claim(self, task: Task, kind: Kind, job: int = 0) -> Claim:
        run, job = next(self._run_ids), job or next(self._own_job_ids)
        unused: dict[str, Any] = dict.fromkeys(("host", "launcher", "scope", "queue"), "")
        return Claim(run, task.id, job, kind, attempt=1, worker=1, scheduled_for=None, pipeline=job, **unused)

    def _perform(
        self,
        task: Task,
        claim: Claim,
        payload: str | None,
        context: dict[str, Any],
        env: Mapping[str, str],
        args: Sequence[str] = (),
    ) -> Result:
        given = run_env.run_variables(task, claim, self._workers[task.id], self._cursors.get(claim.job))
        if task.spec.listener:
            given |= {"TASK_EVENT": "end", "TASK_TITLE": ""}
        executor = self._free_executor()
        given |= _context_variables(context, given) | {CAPTURE_VARIABLE: executor.address}
        given |= input_variables(task.spec, payload)
        program = self._program(task, env)
        program = with_arguments(program, task.spec, args) if args else program
        start = Start(claim.run, program, claim.worker, given, payload)
        (start,) = with_secrets([start], self._registry.graph, self._catalog.settings)
        self._running.append(task)
        try:
            events = executor.perform(start)
        finally:
            self._running.pop()
        self._transactions.settle()
        end = next(event for event in events if isinstance(event, Ended | Returned))
        if not isinstance(end, Ended):
            raise UserError(f"{task.spec.name} did not start: {end.reason or 'it changed meanwhile'}")
        if self._refusal_file.exists():
            refusal = self._refusal_file.read_text("utf-8")
            self._refusal_file.unlink()
            raise UserError(f"{task.spec.name} {refusal}")
        end = end._replace(message=retry_request(end.retry).explained(end.message))
        self._count(task, end)
        progress, output = None, {1: bytearray(), 2: bytearray()}
        for event in events:
            if isinstance(event, Output):
                output[event.stream] += event.data
            elif isinstance(event, Reported):
                progress = progress if event.progress is None else event.progress
                if event.cursor is not None:
                    self._cursors[claim.job] = event.cursor
        stdout, stderr = (data.decode(errors="replace") for data in output.values())
        cursor = read_cursor(self._cursors.get(claim.job, ""))
        reported = progress, cursor, end.continues, json.loads(end.result or "null"), end.retry
        recorded = end.run, end.started_at, end.ended_at
        return Result(task.spec.name, end.status, end.exit_code, stdout, stderr, end.message, *reported, *recorded)

    def _free_executor(self) -> Executor:
        if len(self._executors) == len(self._running):
            folder = tempfile.mkdtemp(dir=self._folder) if self._executors else self._folder
            self._executors.append(Executor(folder, self._accept, self._look_up))
        return self._executors[len(self._running)]

    def _close_executors(self) -> None:
        for executor in self._executors:
            executor.close()

    def _program(self, task: Task, env: Mapping[str, str]) -> Program:
        """How to start the task, with the test's current variables and databases."""
        if (inherited := runner_environment()) != self._inherited:
            self._programs, self._inherited = Resolver(self._catalog.settings), inherited
        self._programs.refresh()
        program = self._programs.resolve(task.spec._replace(user="") if task.spec.user else task.spec)
        program = program._replace(env=program.env | dict(env))
        return program._replace(env=program.env | django_databases.variables(program, str(self._refusal_file)))

    def _count(self, task: Task, end: Ended) -> None:
        worker = self._workers[task.id]
        if end.status == Status.SUCCEEDED:
            worker = run_env.after_success(worker, end.started_at, end.ended_at - end.started_at)
        elif end.status in FAILURES:
            worker = run_env.after_failure(
                worker, end.message, end.exit_code, end.signal, end.ended_at, end.run, end.stderr_tail
            )
        self._workers[task.id] = worker


def _context_variables(context: dict[str, Any], known: dict[str, str]) -> dict[str, str]:
    """The variables for `Sandbox.run`'s keywords."""
    chosen = {}
    for field, value in context.items():
        name = f"TASK_{field.upper()}"
        if name not in known:
            fields = ", ".join(sorted(variable.removeprefix("TASK_").lower() for variable in known))
            raise TypeError(f"a run's context has no {field!r}; it has {fields}")
        if value is None:
            chosen[name] = ""
        elif field == "cursor":
            chosen[name] = write_cursor(value)
        elif isinstance(value, datetime):
            chosen[name] = (value if value.tzinfo else value.astimezone()).isoformat(timespec="milliseconds")
        else:
            chosen[name] = json.dumps(value) if isinstance(value, dict | bool) else str(value)
    return chosen
