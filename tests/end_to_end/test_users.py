"""Several users, homes and states around one task folder."""

import shutil
import subprocess

import pytest

from runner.operations.exclusion.discovery import LiveRunner
from runner.store.folder import runner_directory
from tests.other_user import shared_project

MANUAL = "@schedule manual"
COMMANDS = ["runs", "list", "why a", "run a", "pause a", "stop a", "post a", "jobs", "login", "tick", "watch"]


@pytest.fixture
def shared():
    with shared_project() as project:
        yield project


def elsewhere(project, variable="HOME"):
    return {"env": project.env | {variable: str(project.root / "elsewhere")}}


def test_another_home_is_refused_while_the_runner_lives(project):
    project.shell("a.sh", MANUAL)
    runner = project.watch()
    for index, command in enumerate(COMMANDS):
        said = project.cli(*command.split(), code=1, **elsewhere(project, ("HOME", "XDG_STATE_HOME")[index % 2])).stderr
        assert f"pid {runner.pid}) with the state {project.state}" in said
    assert not (project.root / "elsewhere").exists()
    project.cli("run", "a", "--state", project.root / "scratch", **elsewhere(project))
    project.cli("pause", "a", "--state", project.state, **elsewhere(project))
    assert (project.json("list")[0]["paused"], project.runs()) == (True, [])
    runner.kill()
    project.cli("run", "a", **elsewhere(project))


def test_a_tick_is_a_live_runner_too(project):
    project.shell("a.sh", "@schedule asap", 'echo >> "$OUT/up"; sleep 600')
    project.start("tick")
    project.await_lines("up")
    assert "has a live runner" in project.cli("run", "a", code=1, **elsewhere(project)).stderr


def test_a_scratch_runner_does_not_cut_off_the_real_one(project):
    project.shell("a.sh", MANUAL)
    project.watch()
    project.watch("--state", project.root / "scratch")
    assert project.cli("pause", "a").stdout == "paused a.sh\n"


def test_the_runner_is_found_by_any_path_and_after_a_deploy(project):
    project.shell("a.sh", MANUAL)
    current, new = project.root / "current", project.root / "new"
    current.symlink_to(project.tasks)
    project.watch(current)
    shutil.copytree(project.tasks, new)
    project.cli("runs", "--tasks", new)
    (project.root / "next").symlink_to(new)
    (project.root / "next").replace(current)
    for path in (new, project.tasks):
        assert str(project.state) in project.cli("run", "a", "--tasks", path, code=1).stderr
    project.cli("run", "a", "--tasks", current)


def test_python_does_not_post_into_a_second_state(project):
    project.shell("a.sh", "@queue")
    project.cli("tick", **elsewhere(project))
    project.watch()
    code = "import runner; runner.post('a')"
    done = subprocess.run(
        ["python", "-c", code], cwd=project.root, capture_output=True, text=True, **elsewhere(project)
    )
    assert "PostError" in done.stderr and "has a live runner" in done.stderr


def test_another_user_is_told_whose_runner_it_is(shared):
    shared.shell("a.sh", MANUAL)
    shared.watch()
    for command in ("run a", "watch"):
        said = shared.cli(*command.split(), code=1, **shared.as_nobody()).stderr
        assert "user root" in said and str(shared.state) in said
    assert list(shared.other_home.iterdir()) == []


def test_no_user_can_keep_roots_runner_from_starting(shared):
    shared.shell("a.sh", MANUAL)
    shared.watch(**shared.as_nobody())
    assert "user nobody" in shared.cli("pause", "a", code=1).stderr
    shared.cli("tick")
    assert "tasks may run twice" in shared.watch().log
    shared.cli("run", "a")


def test_an_unreadable_state_is_never_taken_for_an_empty_one(shared):
    shared.shell("a.sh", MANUAL)
    shared.cli("run", "a")
    for command in COMMANDS:
        said = shared.cli(*command.split(), "--state", shared.state, code=1, **shared.as_nobody()).stderr
        assert f"Permission denied; {shared.state} belongs to root" in said, command


@pytest.mark.parametrize("part", ["..", "bells", "launchers", "state.db", "host"])
def test_each_unreadable_part_of_a_state_is_named(shared, part):
    shared.shell("a.sh", MANUAL)
    shared.cli("run", "a", **shared.as_nobody())
    (state,) = (shared.other_home / ".local/state/scriptrunner").iterdir()
    (path := (state / part).resolve()).chmod(0)
    for command in ("runs", "pause a", "watch"):
        assert f"run `chmod u+rwX {path}`" in shared.cli(*command.split(), code=1, **shared.as_nobody()).stderr


def test_root_leaves_no_file_of_its_own_in_a_users_state(shared):
    shared.shell("a.sh", MANUAL, "id -un")
    in_their_home = {"env": shared.env | {"HOME": str(shared.other_home)}}
    assert "sudo -u nobody" in shared.cli("run", "a", code=1, **in_their_home).stderr
    shared.cli("tick", **shared.as_nobody())
    for command in ("list", "pause a", "resume a", "post a", "jobs cancel --all", "check"):
        shared.cli(*command.split(), **in_their_home)
    for command in ("run a", "tick", "watch"):
        assert "sudo -u nobody" in shared.cli(*command.split(), code=1, **in_their_home).stderr
    shared.watch(**shared.as_nobody())
    assert shared.cli("run", "a", **in_their_home).stdout == "nobody\n"
    assert len(shared.json("runs", **in_their_home)) == 1
    assert [path for path in shared.other_home.rglob("*") if path.lstat().st_uid == 0] == []


def payloads(project):
    return [job["payload"] for job in project.json("jobs")]


@pytest.mark.parametrize("how", ["watch", "tick", "run"])
def test_a_run_as_another_user_posts_through_its_runner(shared, how):
    shared.shell("sink.sh", "@queue")
    body = """
        import runner
        assert runner.post("sink", 1, delay="1h").task == "sink.sh"
        try:
            runner.post("snik")
        except runner.PostError as error:
            print(error)
    """
    when = "@schedule asap" if how == "tick" else MANUAL
    shared.python("a.py", f"{when} @user nobody @interpreter {shared.python_for_all}", body)
    shared.shell(
        "b.sh", f"{when} @user nobody", f"env; printf '2\\n3\\n' | {shared.command} post sink --stdin --delay 1h"
    )
    if how == "watch":
        shared.watch()
    for command in ["tick"] if how == "tick" else ["run a", "run b"]:
        shared.cli(*command.split())
    assert sorted(payloads(shared)) == [1, 2, 3]
    assert "did you mean sink.sh?" in shared.cli("logs", "a").stdout
    assert str(shared.state) not in shared.cli("logs", "b").stdout


def test_only_its_own_runs_may_post_through_a_runner_and_they_outlast_a_restart(shared):
    shared.shell("sink.sh", "@queue")
    post, out = f"{shared.command} post sink --delay 1h", shared.out
    steps = "; ".join(f"until [ -e {out}/{n} ]; do sleep 0.02; done; {post} >> {out}/said 2>&1" for n in (1, 2))
    shared.write("cron.d/job", f"# @task line\n# @stopWait 0s\n@daily nobody echo $TASK_RELAY > {out}/relay; {steps}\n")
    runner = shared.watch()
    waiting = shared.start("run", "line")
    (relay,) = shared.await_lines("relay")
    assert "only a process of one of" in shared.cli("post", "sink", code=1, **shared.as_nobody(TASK_RELAY=relay)).stderr
    waiting.kill()
    runner.kill()
    (out / "1").touch()
    assert "nothing was posted" in shared.await_lines("said")[0]
    shared.watch()
    (out / "2").touch()
    assert shared.await_lines("said", 2)[1].endswith("to sink.sh")
    assert payloads(shared) == [None]


def test_a_malformed_entry_in_the_directory_is_passed_over(project):
    project.shell("a.sh", MANUAL)
    whole = LiveRunner(1, "", [], "", "", "", False)._asdict()
    contents = [7, [], {"tasks": str(project.tasks)}, whole | {"tasks": 10**30}, whole | {"tasks": "\0"}]
    entries = [runner_directory.Entry(runner_directory.RUNNERS, content) for content in contents]
    try:
        project.cli("run", "a")
    finally:
        for entry in entries:
            entry.close()
