"""A process's first posts go through `watch`, if it is up and would store them in the same place."""

import getpass
import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
from contextlib import closing

from runner.operations.posting import post_socket

# What a first post may load beyond `json`. Each module adds to the 15 ms that it may take.
FIRST_POST_MODULES = {
    *("__future__", "_socket", "collections.abc", "contextlib", "fcntl"),
    *("runner", "runner.config", "runner.config.paths", "runner.store", "runner.store.folder.runner_directory"),
    *("runner.model", "runner.model.environment", "runner.model.errors", "runner.model.post", "runner.model.record"),
    *(
        "runner.operations",
        "runner.operations.posting",
        "runner.store.folder",
        "runner.operations.posting.post_socket",
        "runner.sdk.durations",
        "runner.sdk.router",
        "runner.sdk.routing",
        "runner.sdk",
        "runner.sdk.job_handle",
        "runner.sdk.posting",
    ),
}

POST = """
import json, sys
before = set(sys.modules)
import runner.operations.posting.post_socket
runner.operations.posting.post_socket.TIMEOUT_S = {timeout_s}
try:
    {code}
except runner.PostError as error:
    print(json.dumps(str(error)))
else:
    print(json.dumps(sorted(set(sys.modules) - before)))
"""


def posted(project, code="runner.post('mail', delay=3600)", cwd=None, timeout_s=60, **env):
    """The modules that the code loaded, or its error. A runner on a loaded machine gets time to answer."""
    command = [sys.executable, "-c", POST.format(code=textwrap.dedent(code), timeout_s=timeout_s)]
    return json.loads(subprocess.check_output(command, cwd=cwd or project.root, env=project.env | env))


def took_shortcut(*args, **options):
    modules = posted(*args, **options)
    assert "runner" in list(modules), modules
    return "runner.store.state" not in modules


def test_a_first_post_loads_little_and_later_ones_open_the_state(either):
    either.write("scriptrunner.toml", "max_parallel = 4")
    either.shell("mail.sh", "@queue")
    either.python("fan.py", "@schedule manual", "import runner\nrunner.post('mail')")
    either.watch()
    for env in ({}, {"TASK_STATE_DIR": str(either.state)}):
        assert set(posted(either, "runner.post('mail', 'first')", **env)) <= FIRST_POST_MODULES
    assert [run["started_by"] for run in either.await_runs("mail", "succeeded", 2)] == [getpass.getuser(), None]

    either.cli("run", "fan")
    assert either.await_runs("mail", "succeeded", 3)[-1]["pipeline"] == either.runs("fan")[0]["pipeline"]

    assert not took_shortcut(either, "[runner.post('mail', number, delay=3600) for number in range(20)]")
    assert [job["payload"] for job in either.json("jobs")] == list(range(20))


def test_the_runner_takes_no_post_that_is_for_another_place(project):
    project.shell("mail.sh", "@queue")
    project.watch()
    other = project.root / "other"
    assert took_shortcut(project, f"runner.post('mail', delay=3600, state={str(project.state)!r})")
    assert "did you mean mail.sh" in posted(project, "runner.post('mial')")
    assert "has a live runner" in posted(project, XDG_STATE_HOME=str(other))
    assert "no task tasks/mail.sh" in posted(project, "runner.post('tasks/mail.sh', tasks='../tasks')", project.out)
    assert not took_shortcut(project, SCRIPTRUNNER_STATE=str(other))
    project.write("scriptrunner.toml", f'state = "{other}"')
    assert "has a live runner" in posted(project)
    (project.tasks / "scriptrunner.toml").unlink()
    assert [len(project.json("jobs", *flags)) for flags in ([], ["--state", other])] == [1, 1]


def test_a_runner_that_is_frozen_or_killed_costs_no_job_and_adds_none(project):
    project.shell("mail.sh", "@queue")
    watch = project.watch()
    watch.signal(signal.SIGSTOP)
    poster = threading.Thread(target=posted, args=[project], kwargs={"timeout_s": post_socket.TIMEOUT_S})
    poster.start()
    poster.join(3)  # Longer only if the runner was frozen with the database locked.
    watch.signal(signal.SIGCONT)
    poster.join()
    assert took_shortcut(project)
    watch.kill()
    assert not took_shortcut(project)
    assert len(project.json("jobs")) == 3


def test_a_job_whose_answer_was_lost_is_stored_once(either):
    either.shell("mail.sh", "@queue")
    either.watch()
    answers = []

    def lose_answer():
        with listener.accept()[0] as client, socket.socket(socket.AF_UNIX) as server:
            server.connect(f"{path}.real")
            server.sendall(client.makefile("rb").read())
            server.shutdown(socket.SHUT_WR)
            answers.append(json.loads(server.recv(1000)))

    with post_socket.address(either.state) as path, closing(socket.socket(socket.AF_UNIX)) as listener:
        os.rename(path, f"{path}.real")
        listener.bind(path)
        listener.listen()
        for name in (None, "welcome"):
            (proxy := threading.Thread(target=lose_answer, daemon=True)).start()
            assert not took_shortcut(either, f"assert not runner.post('mail', delay=3600, name={name!r}).duplicate")
            proxy.join()
    assert [job["id"] for job in either.json("jobs")] == [id for id, _, _ in answers]
    assert len(answers) == 2
