"""A program that posts many jobs remembers its tasks. That saves statements, and never changes the result."""

import time
import uuid
from contextlib import closing

import pytest

from runner.model.errors import NotFound, StoreUnavailable, UserError, WrongUse
from runner.model.post import Post, PostOptions, PostRequest
from runner.operations.posting.poster import LOOKUP_LIFETIME_MS, Poster
from runner.operations.project import open_or_create, sync_folder
from runner.store.folder import wakeup
from runner.store.folder.wakeup import WakeupPipe
from runner.store.queue import jobs

LISTENER = "# @listener\nimport runner\n\nclass Log(runner.Listener):\n    def on_error(self, event): pass\n"


def only_on(backend):
    return pytest.mark.parametrize("poster", [backend], indirect=True)


@pytest.fixture(params=["sqlite", "postgres"])
def poster(request, project):
    """It has posted job 1 to mail.py."""
    project.python("mail.py", "@queue first")
    flags = {"tasks": str(project.tasks), "state": str(project.root / "state")}
    if request.param == "postgres":
        flags |= {"database": request.getfixturevalue("postgres").url, "project": uuid.uuid4().hex}
    poster = Poster(open_or_create(flags))
    with closing(poster.project.state.db):
        sync_folder(poster.project)
        post(poster)
        yield poster


def post(poster, task="mail", payload="null", delay="", queue=None):
    return poster.post(PostRequest(task, [Post(payload, PostOptions(delay, queue=queue))], {})).jobs[0]


def scan(poster):
    """Store the folder's changes through another connection, as a runner does."""
    other = poster.project.state.reopened()
    with closing(other.db):
        sync_folder(poster.project._replace(state=other))


def stored(poster):
    with closing(poster.project.state.reopened().db) as db:
        return jobs.select(db, "ORDER BY id")


def test_later_posts_store_the_same_as_the_first(poster):
    ids = [post(poster).id, post(poster, payload='"é"', delay="5m", queue="other").id]
    first, second, third = stored(poster)
    assert ids == [second.id, third.id] == [2, 3]
    assert second._replace(id=1, run_at=first.run_at, queued_at=first.queued_at) == first
    assert third.run_at - third.queued_at == 300_000
    assert (third.state, third.queue, third.payload) == ("delayed", "other", '"é"')


def test_an_edit_counts_for_the_next_post(poster, project):
    project.python("mail.py", "@queue second")
    scan(poster)
    post(poster)
    assert [job.queue for job in stored(poster)] == ["first", "second"]


def test_a_deleted_task_is_refused(poster, project):
    (project.tasks / "mail.py").unlink()
    scan(poster)
    with pytest.raises(NotFound, match="no longer a task"):
        post(poster)
    assert [job.id for job in stored(poster) if job.id > 1] == []


def test_a_renamed_task_goes_by_its_new_name(poster, project):
    (project.tasks / "mail.py").rename(project.tasks / "letters.py")
    scan(poster)
    with pytest.raises(NotFound):
        post(poster)
    assert post(poster, "letters").task == "letters.py"


def test_a_new_task_can_make_a_short_name_ambiguous(poster, project):
    project.shell("mail.sh", "@queue")
    scan(poster)
    with pytest.raises(WrongUse, match="could be"):
        post(poster)


def test_a_refusal_is_not_remembered(poster, project):
    project.write("events.py", LISTENER)
    for _ in range(2):
        with pytest.raises(UserError, match="is a listener"):
            post(poster, "events")
    project.python("events.py", "@queue")
    scan(poster)
    assert post(poster, "events").task == "events.py"


@pytest.mark.parametrize("wrong", [{"payload": "[" * 201 + "]" * 201}, {"delay": "5"}, {"queue": "a b"}])
def test_later_posts_are_checked_too(poster, wrong):
    with pytest.raises(UserError):
        post(poster, **wrong)
    assert len(stored(poster)) == 1


@only_on("sqlite")
def test_a_post_is_one_durable_statement_and_wakes_the_engines(poster, monkeypatch):
    state, statements = poster.project.state, []
    with state.db.transaction(durable=False):
        pass
    post(poster)
    assert state.db.value("PRAGMA synchronous") == 2  # FULL

    with closing(WakeupPipe(state.folder, "engine")) as pipe, open(pipe.fd, "rb", 0, closefd=False) as rings:
        later = time.monotonic() + 1
        monkeypatch.setattr(time, "monotonic", lambda: later)
        state.db._connection.set_trace_callback(statements.append)
        post(poster)
        assert rings.read(9) == b"."
    assert [statement.split()[0] for statement in statements] == ["INSERT"]


@only_on("postgres")
def test_a_post_is_one_round_trip_with_its_notification_and_takes_no_project_lock(poster):
    state = poster.project.state
    with closing(state.reopened().db) as listener, closing(state.reopened().db) as other:
        senders = listener.notifications()
        next(senders)
        before = state.db.round_trips
        with other.write():
            post(poster)
        assert state.db.round_trips - before == 1
        assert "command" in (next(senders) for _ in range(30))


@only_on("postgres")
def test_a_post_that_fails_says_so(poster):
    db = poster.project.state.db
    db.lock_timeout_s = 0.05
    with closing(poster.project.state.reopened().db) as other, other.transaction():
        other.all("LOCK TABLE jobs")
        with pytest.raises(StoreUnavailable):
            post(poster)
    assert len(stored(poster)) == 1


@only_on("postgres")
def test_a_delay_counts_by_the_databases_clock_after_a_suspension(poster, monkeypatch):
    # The monotonic clock stands still while a machine is suspended.
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() - LOOKUP_LIFETIME_MS / 2000)
    post(poster, delay="10s")
    first, second = stored(poster)
    assert second.run_at > first.run_at + 9000


@only_on("sqlite")
def test_an_engine_is_rung_again_once_it_has_read_the_last_ring(poster, monkeypatch):
    monkeypatch.setattr(wakeup, "LISTING_LIFETIME_S", 3600)
    with closing(WakeupPipe(poster.project.state.folder, "engine")) as pipe:
        waker = wakeup.Waker(poster.project.state.folder)
        for _ in range(3):
            for _ in range(5):
                waker.ring_all(but="")
            assert pipe.clear() == b"."
