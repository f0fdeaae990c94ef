"""Posts for a program that does so again and again, keeping its project open and remembering the tasks it named."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from runner.model.environment import Variables
from runner.model.errors import UserError
from runner.model.json_text import is_surely_within_limits
from runner.model.post import NO_OPTIONS, RUN_STATE, PostedJob, PostRequest, PostResult
from runner.model.task import Task
from runner.operations.exclusion import discovery
from runner.operations.posting import enqueue
from runner.operations.project import Flags, Project, open_existing, sync_folder
from runner.operations.team import caller
from runner.store.fork_guard import ForkGuard, opening
from runner.store.queue import jobs
from runner.store.queue.pipelines import Parent

# A lookup also reads the database's clock, and chooses among the hosts' specs by who was seen last. Neither is covered
# by the tasks' version, so it is repeated after this long, or if this machine's clock was set or suspended meanwhile.
LOOKUP_LIFETIME_MS = 60_000
MAX_CLOCK_CHANGE_MS = 100
MAX_IDLE_POSTERS = 8  # For one project. Each keeps a connection.


class _Lookup(NamedTuple):
    task: Task
    version: int  # Of all tasks, read before this one.
    at: int
    clock_offset: int


class Poster:
    """For one thread at a time, and for payloads that `runner.post` has encoded.

    A lone job for a task that it has looked up before takes one statement.
    """

    def __init__(self, project: Project) -> None:
        self.project, self.guard = project, ForkGuard(project.state.db)
        self.next_conflict_check = 0.0
        self._started_by = caller.poster()
        self._lookups: dict[str, _Lookup] = {}
        self._from_run: Sequence[str | None] = (None, None)
        self._parent: Parent | None = None
        self._last: tuple[_Lookup, jobs.Posting] | None = None  # Set if the last post had no options.

    def post(self, request: PostRequest) -> PostResult:
        state, lookup = self.project.state, self._lookups.get(request.task)
        if lookup:
            now, offset = state.now(), state.db.clock_offset()
            if abs(now - lookup.at) > LOOKUP_LIFETIME_MS or abs(offset - lookup.clock_offset) > MAX_CLOCK_CHANGE_MS:
                lookup = None
            elif result := self._post_with_one_insert(lookup, request, now):
                return result
        version = jobs.tasks_version(state.db)
        if not lookup or lookup.version != version:
            task = enqueue.target(self.project, request.task)
            lookup = self._lookups[request.task] = _Lookup(task, version, state.now(), state.db.clock_offset())
        return enqueue.post_request(self.project, request, self._started_by, lookup.task, is_encoded=True)

    def close(self) -> None:
        with self.guard.lock:
            self.project.state.db.close()

    def _post_with_one_insert(self, lookup: _Lookup, request: PostRequest, now: int) -> PostResult | None:
        """None if the post needs more than that, or the lookup is outdated."""
        if len(request.posts) != 1 or request.receipt or request.is_pending:
            return None
        db, task, (payload, options) = self.project.state.db, lookup.task, request.posts[0]
        if options.name is not None or options.replace:
            return None
        if request.from_run != self._from_run:
            self._from_run, self._parent = request.from_run, enqueue.parent_of(self.project, request)
            self._last = None
        # A program mostly posts one job like the other. Only a time or an input has to be looked at anew.
        is_alike = options is NO_OPTIONS and not task.spec.inputs and is_surely_within_limits(payload)
        if is_alike and self._last and self._last[0] is lookup:
            insert, run_at = self._last[1], now
        else:
            try:
                posts = enqueue.checked_posts(request, task, is_encoded=True)
                (job,) = enqueue.new_jobs(task, posts, now, self._started_by, self._parent)
            except UserError:
                return None  # The task as it is now may accept it.
            insert, run_at, payload = jobs.posting(job, lookup.version), job.run_at, posts[0].payload
            self._last = (lookup, insert) if is_alike else None
        added = insert.add(db, run_at, now, payload)
        db.notify("command")  # Not `wake`, which hides a failure: on PostgreSQL, this also sends the job.
        row, name = next(added, None), task.spec.name
        return PostResult(name, [PostedJob(row[0], name, False)]) if row else None


# All threads share them, since some servers start a thread or a greenlet for each request.
_idle: dict[object, list[Poster]] = {}
_PLACES = Variables(RUN_STATE, "SCRIPTRUNNER_TASKS", "SCRIPTRUNNER_STATE", "XDG_STATE_HOME")


def post_from_python(request: PostRequest) -> PostResult:
    """Post to the project that the request's flags, the environment and the working folder name."""
    idle = _idle.setdefault((os.getpid(), os.getcwd(), _PLACES.values(), *request.flags.items()), [])
    poster = _take(idle) or _opened(request.flags)
    try:
        if time.monotonic() > poster.next_conflict_check:
            # A runner may have started on another state since this one was opened.
            discovery.require_no_conflict(poster.project.settings, poster.project.flags)
            poster.next_conflict_check = time.monotonic() + 1
        with poster.guard.lock:
            return poster.post(request)
    finally:
        if len(idle) < MAX_IDLE_POSTERS:
            idle.append(poster)
        else:
            poster.close()


def _take(idle: list[Poster]) -> Poster | None:
    while True:
        try:
            poster = idle.pop()
        except IndexError:
            return None
        if poster.project.state.is_intact():
            return poster
        poster.close()


@opening()
def _opened(flags: Flags) -> Poster:
    poster = Poster(open_existing(flags))
    if RUN_STATE not in os.environ and not poster.project.is_watched:
        with poster.guard.lock:
            sync_folder(poster.project)
    return poster
