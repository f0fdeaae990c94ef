"""A request to post jobs, and its result. A task's own Python imports this, so it must run on 3.9."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from runner.model.environment import Variables
from runner.model.record import NamedTuple

RUN_STATE = "TASK_STATE_DIR"  # Inside a run, this names its runner's state folder.
RUN_VARIABLES = Variables("TASK_JOB_ID", "TASK_RUN_ID")
MAX_JOBS_PER_POST = 100_000  # They are stored in one transaction, and on SQLite all other writers wait for it.
MAX_BYTES_PER_POST = 100_000_000  # Of all their payloads.


class PostOptions(NamedTuple):
    """As the user gave them. operations/posting/post_options.py checks them."""

    delay: str | None = None
    at: str | None = None
    name: str | None = None
    key: str | None = None
    replace: bool = False
    priority: int | None = None  # None: the task's.
    queue: str | None = None


NO_OPTIONS = PostOptions()


class Post(NamedTuple):
    """One job that is asked for."""

    payload: str  # JSON text.
    options: PostOptions = NO_OPTIONS


class PostRequest(NamedTuple):
    task: str
    posts: list[Post]  # All are stored, or none.
    flags: Mapping[str, object]  # Which project: the values of --tasks, --state and --database.
    inputs: Mapping[str, str] = {}  # The NAME=VALUE words of a command line, to be added to each payload.
    from_run: Sequence[str | None] = (None, None)  # The values of RUN_VARIABLES in the process that posts.
    receipt: str | None = None  # Random. If a request for one job is sent again with it, no second job is stored.
    is_pending: bool = False  # For `connection=`: store nothing, and answer with a PendingPost.
    test_conninfo: str | None = None  # Tells a test's sandbox how to reach that connection's database.


class PostedJob(NamedTuple):
    id: int
    task: str  # Its full name.
    duplicate: bool  # The task had already accepted that name, and this is the first job.


class PendingPost(NamedTuple):
    """The statements that store a post's jobs in the application's transaction. See store/queue/pending_posts.py."""

    check: str  # It gives NULL, or else the index of a refusal.
    refusals: list[str]
    insert: str  # It gives the id of each job that turned out to be a duplicate, with that of the first job.
    rows: str  # Its one parameter.


class PostResult(NamedTuple):
    task: str  # Its full name, which is known even if there were no payloads.
    jobs: list[PostedJob]
    pending: PendingPost | None = None


class PostError(Exception):
    """The job was refused, or could not be stored. The message says why."""


def within_limits(posts: Iterable[Post]) -> list[Post]:
    """It stops reading at the first limit that is passed, so an endless source is refused too."""
    taken, size = [], 0
    for post in posts:
        taken.append(post)
        size += len(text if (text := post.payload).isascii() else text.encode(errors="replace"))
        if len(taken) > MAX_JOBS_PER_POST or size > MAX_BYTES_PER_POST:
            raise PostError(
                f"one post takes at most {MAX_JOBS_PER_POST:,} jobs and {MAX_BYTES_PER_POST // 10**6} MB of payloads; "
                "post them in several parts. Nothing was posted."
            )
    return taken
