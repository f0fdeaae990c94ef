import json
import os
import sqlite3
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

import runner


@pytest.fixture
def state(tmp_path, folder, write):
    write("mail.py", "# @task\n# @queue\nimport runner\nassert runner.Context().payload != 'bad'")
    runner.post("mail", "first", tasks=folder, state=tmp_path / "state")
    return tmp_path / "state"


def stored(state):
    """The payload and delay of each job after the fixture's own."""
    with closing(sqlite3.connect(state / "state.db")) as db:
        rows = db.execute("SELECT payload, run_at - queued_at FROM jobs ORDER BY id").fetchall()
    return [(json.loads(payload), delay) for payload, delay in rows[1:]]


def test_jobs_are_stored_with_their_delays(state):
    for delay in (None, 1.5, timedelta(minutes=1), "2h"):
        runner.post("mail", {"to": ("é",)}, delay=delay, state=state)
    assert stored(state) == [({"to": ["é"]}, delay) for delay in (0, 1500, 60_000, 7_200_000)]


def test_a_name_is_accepted_once(state):
    first, second = (runner.post("mail", number, name="welcome", state=state) for number in (1, 2))
    assert (first, second) == ((first.id, "mail.py", False), (first.id, "mail.py", True))
    assert stored(state) == [(1, 0)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "mial"}, "did you mean mail.py"),
        ({"task": print}, "task is of type"),
        ({"payload": float("nan")}, "not JSON"),
        ({"payload": {1, 2}}, "not JSON"),
        ({"payload": "\ud800"}, "not JSON"),
        ({"payload": "x" * 1_000_001}, "1 MB"),
        ({"delay": -1}, "delay: -1 is not a duration"),
        ({"delay": "5"}, "needs a unit"),
        ({"name": 7}, "name is of type int"),
    ],
)
def test_refusals(state, arguments, message):
    with pytest.raises(runner.PostError, match=message):
        runner.post(**{"task": "mail", **arguments}, state=state)
    assert stored(state) == []


def test_tick_runs_the_jobs_and_counts_failures(state, folder):
    runner.post("mail", "bad", state=state)
    assert runner.tick(folder, state=state) == 1


RELAYED = """
    import os, sys, threading, runner
    sys.modules["sqlite3"] = None  # As in a Python that was built without it.
    from runner.sdk import relay_client

    print(runner.post("mail", "a", name="n").duplicate, runner.post("mail", "b", name="n").duplicate)
    helper = relay_client._helper.process
    try:
        runner.post("nobody")
    except runner.PostError as error:
        print(str(error).split(";")[0])
    if not os.fork():
        runner.post("mail", "child")
        sys.exit()
    os.wait()
    threads = [threading.Thread(target=runner.post, args=("mail", "thread")) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    print(relay_client._helper.process is helper)
    helper.kill(), helper.wait()
    runner.post("mail", "again")
    """


def test_a_python_that_cannot_store_jobs_posts_through_the_runners(state):
    env = {**os.environ, "TASK_STATE_DIR": str(state), "TASK_RUNNER_PYTHON": sys.executable}
    done = subprocess.run([sys.executable, "-uc", textwrap.dedent(RELAYED)], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False True\nthere is no task nobody\nTrue\n", "")
    assert [payload for payload, _ in stored(state)] == ["a", "child", "thread", "thread", "thread", "again"]


def test_a_run_that_names_its_own_task_folder_posts_to_its_own_runner(project):
    (project.root / "current").symlink_to(project.tasks)
    project.shell("mail.sh", "@queue")
    body = f"import runner\nprint(runner.post('mail', tasks='{project.root}/current').state)"
    project.python("a.py", "@schedule manual", body)
    flags = ["--state", project.root / "chosen"]
    assert project.cli("run", "a", *flags).stdout == "ready\n"
    assert [job["task"] for job in project.json("jobs", *flags)] == ["mail.sh"]


def test_threads_share_their_connections(state):
    runner.post("mail", state=state)
    opened = len(os.listdir("/dev/fd"))
    with ThreadPoolExecutor(40) as pool:
        barrier = threading.Barrier(40, timeout=30)
        turns = threading.Lock()

        def post_in_turn(number):
            barrier.wait()
            with turns:
                runner.post("mail", number, state=state)

        list(pool.map(post_in_turn, range(40)))
        assert len(os.listdir("/dev/fd")) <= opened + 3
        list(pool.map(lambda number: runner.post("mail", number, state=state), range(40, 200)))
    assert sorted(payload for payload, _ in stored(state)[1:]) == list(range(200))
