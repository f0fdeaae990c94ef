"""The options, limits and names of a post, through each way of posting."""

import asyncio
import itertools
import sqlite3
import subprocess
import uuid
from contextlib import closing
from datetime import UTC, date, datetime
from functools import partial

import pytest

import runner
from runner.model.post import MAX_JOBS_PER_POST
from runner.testing import Sandbox

NEW_YEAR = datetime(2100, 1, 1, tzinfo=UTC)
HOUR_MS = 3_600_000


@pytest.fixture
def state(project):
    project.shell("mail.sh", "@queue @priority 3 @timezone Asia/Tokyo")
    project.cli("tick")
    return project.state


def stored(state, columns):
    with closing(sqlite3.connect(state / "state.db")) as db:
        return db.execute(f"SELECT {columns} FROM jobs ORDER BY id").fetchall()


def test_keys_and_priorities(project, state):
    id = uuid.uuid4()
    for options in ({}, {"key": "a", "priority": 0}, {"key": 7, "priority": -2}, {"key": id}):
        runner.post("mail", **options, state=state)
    asyncio.run(runner.apost("mail", key="b", priority=9, state=state))
    project.cli("post", "mail", "--key", "c", "--priority", "-1")
    assert stored(state, "key, priority") == [(None, 3), ("a", 0), ("7", -2), (str(id), 3), ("b", 9), ("c", -1)]


def test_a_moment_is_in_the_tasks_zone_unless_it_has_its_own(project, state):
    local = NEW_YEAR.astimezone().replace(tzinfo=None)
    for at in (NEW_YEAR, local, "2100-01-01T00:00Z", "2100-01-01 10:00", date(2100, 1, 1)):
        runner.post("mail", at=at, state=state)
    project.cli("post", "mail", "--at", "2100-01-01 11:00")
    assert [(at - NEW_YEAR.timestamp() * 1000) / HOUR_MS for (at,) in stored(state, "run_at")] == [0, 0, 0, 1, -9, 2]
    runner.post("mail", at="2001-01-01", state=state)
    assert stored(state, "state, run_at - queued_at")[-1] == ("ready", 0)


REFUSALS = [
    ({"key": ""}, "key is 1 to 200 printable"),
    ({"key": "a\nb"}, "key is 1 to 200 printable"),
    ({"key": 1.5}, "key is of type float"),
    ({"key": True}, "key is of type bool"),
    ({"replace": True}, "give a key too"),
    ({"replace": "no", "key": "a"}, "pass True or False"),
    ({"priority": "high"}, "priority is a whole number"),
    ({"priority": True}, "priority is a whole number"),
    ({"priority": 2**63}, "priority is a whole number"),
    ({"at": 1_800_000_000}, "at is of type int"),
    ({"at": "tomorrow"}, "at: 'tomorrow' is not a date"),
    ({"at": ""}, "at: '' is not a date"),
    ({"at": NEW_YEAR, "delay": 1}, "delay or at, not both"),
]


def test_a_wrong_option_is_refused(project, state):
    for options, message in REFUSALS:
        with pytest.raises(runner.PostError, match=message):
            runner.post("mail", **options, state=state)
        with pytest.raises(runner.PostError, match=message):
            runner.post_many("mail", [1, 2], **options, state=state)
    assert "give a key too" in project.cli("post", "mail", "--replace", code=2).stderr
    assert stored(state, "id") == []


def test_a_bulk_post_gives_each_job_its_own_options(state):
    post_many = partial(runner.post_many, "mail", state=state)
    earlier = runner.post("mail", 2, name="n2", state=state)
    posted = post_many(iter(range(1, 4)), key=lambda n: n % 2, name=lambda n: f"n{n}", priority=5)
    assert [(job.id, job.duplicate) for job in posted] == [(2, False), (earlier.id, True), (3, False)]
    assert stored(state, "payload, key, name, priority")[1:] == [("1", "1", "n1", 5), ("3", "1", "n3", 5)]
    assert post_many([]) == []


def test_a_bulk_post_stores_all_or_nothing(state):
    for payloads, options, message in [
        ([1, {2}], {}, "payload 2: the payload is not JSON"),
        ([1, "x" * 1_000_001], {}, "payload 2.* 1 MB"),
        (["a", ""], {"key": str}, "payload 2: a job's key"),
        ([1, 2], {"name": "n"}, "a name stands for one job"),
        ({"user": 7}, {}, "payloads is of type dict"),
        (itertools.count(), {}, f"at most {MAX_JOBS_PER_POST:,} jobs"),
        (itertools.repeat("x" * 900_000), {}, "100 MB"),
    ]:
        with pytest.raises(runner.PostError, match=message):
            runner.post_many("mail", payloads, **options, state=state)
    assert stored(state, "id") == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("yes 1", "at most 100,000 jobs"),
        ("yes ''", "1 MB of blank space"),
        ("yes ' ' | tr -d '\\n'", "line 1 of stdin"),
    ],
)
def test_an_endless_stream_is_refused(project, state, source, message):
    command = f"{source} | scriptrunner post mail --stdin"
    done = subprocess.run(command, shell=True, cwd=project.root, env=project.env, capture_output=True, text=True)
    assert (done.returncode, message in done.stderr, "Nothing was posted" in done.stderr) == (1, True, True)
    assert stored(state, "id") == []


def test_the_event_loop_goes_on_while_apost_waits(state):
    async def post_past_a_lock():
        with closing(sqlite3.connect(state / "state.db")) as db:
            db.execute("BEGIN IMMEDIATE")
            posting = asyncio.ensure_future(runner.apost("mail", state=state))
            assert not (await asyncio.wait([posting], timeout=0.1))[0]
        return await posting

    assert asyncio.run(post_past_a_lock()).state == "ready"


def test_cancelling_a_job_frees_its_name(either):
    for name in ("mail.sh", "old.sh"):
        either.shell(name, "@queue @retries 0", 'grep -q true "$TASK_PAYLOAD_FILE"')
    either.cli("tick")
    post = partial(runner.post, "mail", state=either.state)
    post(True, name="succeeded"), post(False, name="failed")
    either.cli("tick", code=1)
    names = ["succeeded", "failed", "delayed", "kept"]
    delayed, _ = post(name="delayed", delay="1h"), post(name="kept", delay="1h")
    runner.post("old", name="of a deleted task", state=either.state)

    either.cli("jobs", "cancel", delayed.id)
    assert [post(name=name).duplicate for name in names] == [True, True, False, True]
    (either.tasks / "old.sh").rename(either.root / "old.sh")
    either.cli("list")
    either.cli("jobs", "cancel", "--all")
    assert [post(name=name).duplicate for name in names] == [True, False, False, False]
    (either.root / "old.sh").rename(either.tasks / "old.sh")
    assert not either.json("post", "old", "--name", "of a deleted task")["duplicate"]


def test_a_replacing_post_frees_the_names_of_the_jobs_that_it_replaces(state):
    post = partial(runner.post, "mail", delay="1h", state=state)
    old, other = post(name="a", key="k"), post(name="b", key="k")
    assert post(name="a", key="another", replace=True) == (old.id, "mail.sh", True)
    new = post(name="a", key="k", replace=True)
    assert [job.state for job in (old, other, new)] == ["cancelled", "cancelled", "delayed"]
    assert (post(name="a").id, post(name="b").duplicate) == (new.id, False)


def test_so_it_does_under_the_fixture(project):
    project.shell("mail.sh", "@queue")
    with Sandbox(project.tasks) as sandbox:
        post = partial(runner.post, "mail", key="k")
        post(name="done"), post(name="replaced", delay="1h"), post(replace=True, delay="1h")
        assert [post(name=name, replace=True).duplicate for name in ("done", "replaced")] == [True, False]
        assert sandbox.queue.completed == 2
