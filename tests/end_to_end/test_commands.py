"""What the commands print, and how they answer wrong use."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from runner.cli import scriptrunner
from runner.operations.actions.control import runs_in_words
from tests.harness import is_alive

GATED = 'echo $$ >> "$OUT/started"; echo early; while [ ! -e "$OUT/go" ]; do sleep 0.05; done; echo late'


@pytest.mark.parametrize("watched", [False, True])
def test_run_streams_records_and_exits_with_the_scripts_code(project, watched):
    project.shell("a.sh", "@schedule manual", 'echo "out $WHOSE"; echo err >&2; exit 7')
    if watched:
        project.watch(env=project.env | {"WHOSE": "runner"})
    done = project.cli("run", "a", code=7, env=project.env | {"WHOSE": "caller"})
    *notes, error = done.stderr.splitlines()
    assert (done.stdout, error) == (f"out {'runner' if watched else 'caller'}\n", "err")
    assert ["such as WHOSE;" in note for note in notes] == [True] * watched
    (run,) = project.runs()
    assert (run["status"], run["exit_code"], run["attempt"], run["host"]) == ("failed", 7, 1, os.uname().nodename)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}\+00:00", run["started_at"])


def test_watch_respects_a_run_that_began_without_it_and_ctrl_c_stops_that_run(project):
    project.shell("a.sh", "@every 1s", GATED)
    manual = project.start("run", "a")
    (pid,) = project.await_lines("started")
    project.watch()
    project.await_runs("a", "skipped")
    manual.signal(signal.SIGINT)
    assert manual.wait() == 143
    assert not is_alive(int(pid))


def test_logs_follows_a_run_to_its_end(project):
    project.shell("a.sh", "", GATED)
    project.watch()
    project.await_runs("a", "running")
    follower = project.start("logs", "a", "-f")
    follower.logged("early")
    (project.out / "go").touch()
    assert (follower.wait(), follower.log) == (0, "early\nlate\n")


@pytest.mark.parametrize("runner_is_up", [True, False])
def test_stop_really_ends_the_processes(project, runner_is_up):
    project.shell("a.sh", "", f'setsid sleep 600 & echo $! >> "$OUT/started"; {GATED}')
    runner = project.watch()
    pids = project.await_lines("started", 2)
    if not runner_is_up:
        runner.kill()
    assert project.cli("stop", "a").stdout == "stopped run 1\n"
    assert not any(is_alive(int(pid)) for pid in pids)
    assert "is not running" in project.cli("stop", "1", code=1).stderr


def test_why_says_what_starts_a_task_that_has_no_schedule(project):
    endings = {
        "@queue": "when it is run, or when a job is posted to it",
        "@webhook HOOK @env HOOK=0123456789abcdef": "when it is run, or when a job is posted to it or to its webhook",
        f"@onFile {project.out}/*.csv": f"for each file of {project.out}/*.csv",
        "@after t0": "after t0.sh",
    }
    for number, tags in enumerate(endings):
        project.shell(f"t{number}.sh", tags)
    project.watch()
    for number, ending in enumerate(endings.values()):
        assert project.cli("why", f"t{number}").stdout.endswith(f"It starts {ending}.\n")


def test_a_message_names_a_few_runs_and_counts_many():
    assert [runs_in_words(range(1, count + 1)) for count in (1, 2, 6)] == ["run 1", "runs 1, 2", "6 runs"]


def test_tasks_go_by_name_title_or_path_and_a_mistake_gets_a_suggestion(project):
    project.write("db/backup.sh", '#!/bin/sh\n# @task "Nightly dump"\n# @schedule 0 3 * * *\n')
    project.shell("twin.sh", "@schedule daily")
    project.python("twin.py", "@schedule daily")
    for name in ("db/backup.sh", "db/backup", "nightly DUMP", "tasks/db/backup.sh"):
        assert project.json("show", name)["name"] == "db/backup.sh"
    assert "twin.py or twin.sh" in project.cli("show", "twin", code=2).stderr
    assert "did you mean db/backup.sh?" in project.cli("why", "bakup", code=1).stderr


def test_listings_need_no_state_and_make_none(project):
    project.shell("a.sh", "@schedule 0 3 * * *")
    assert re.search(r"a\.sh +idle +\S+ 03:00:00 .* at 03:00", project.cli("list").stdout)
    assert "no runner is up" in project.cli("why", "a").stdout
    assert list(project.home.iterdir()) == []


@pytest.mark.parametrize("command", ["post", "pause", "resume"])
def test_nothing_is_left_where_no_runner_looks(project, command):
    project.shell("a.sh", "@queue")
    assert f"{project.home}/.local/state/scriptrunner/" in project.cli(command, "a", code=1).stderr
    assert list(project.home.iterdir()) == []
    project.cli(command, "a", "--state", project.root / "named")


def test_the_state_is_private_and_knows_its_folder(project):
    project.shell("a.sh", "@schedule manual", "echo hello")
    project.cli("run", "a")
    assert project.cli("run", "a", "--state", project.state, cwd="/").stdout == "hello\n"
    assert {path.stat().st_mode & 0o077 for path in (project.state, *project.state.iterdir())} == {0}


def test_check_lists_tasks_problems_and_ignored_files_and_runs_nothing(project):
    project.python("good.py", "@schedule daily", f"open('{project.out}/ran', 'w')")
    project.python("typo.py", "@schedule daily", "def (")
    project.shell("bad.sh", "@timeout 5")
    project.write("no-env.js", "#!/usr/bin/env no-such-node\n// @task\n")
    project.write("notes.py", "print()\n")
    report = project.json("check", code=1)
    assert [(task["name"], len(task["schedules"])) for task in report["tasks"]] == [("good.py", 1), ("typo.py", 1)]
    assert [(p["file"], p["line"]) for p in report["problems"]] == [("tasks/bad.sh", 3), ("tasks/no-env.js", 1)]
    assert [warning["file"] for warning in report["warnings"]] == ["tasks/typo.py"]
    assert [file["file"] for file in report["ignored"]] == ["tasks/notes.py"]
    assert list(project.out.iterdir()) == list(project.home.iterdir()) == []


def test_next_prints_times_and_nothing_else(project):
    done = project.cli(
        "next", "30 2 * * *", "--timezone", "Europe/Zurich", "--after", "2031-03-29T00:00Z", "--count", 3
    )
    assert done.stdout == "2031-03-29T02:30:00+01:00\n2031-03-30T03:00:00+02:00\n2031-03-31T02:30:00+02:00\n"
    assert project.cli("next", "0 0 30 2 *", code=2).stdout == ""


@pytest.mark.parametrize("name", ["hello", "db/hello.sh"])
def test_a_new_script_passes_check_and_runs(project, name):
    project.cli("new", name)
    project.cli("check")
    assert project.cli("run", name).stdout == "successful runs so far: 0\n"
    assert "already there" in project.cli("new", name, code=1).stderr
    project.cli("new", "../outside", code=2)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("kind", ["--user", "--system"])
def test_systemd_accepts_the_unit(project, kind):
    folder = project.root / '100% "odd" $name'
    folder.mkdir()
    unit = project.root / "scriptrunner.service"
    unit.write_text(project.cli("service", folder, kind).stdout)
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and "scriptrunner" not in done.stderr, done.stderr
    assert '100%% \\"odd\\" $$name"' in unit.read_text()


def test_systemd_is_told_when_the_runner_is_ready(project):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{project.root}"[:100])
        manager.settimeout(30)
        project.start("watch", env=project.env | {"NOTIFY_SOCKET": f"@{project.root}"[:100]})
        assert manager.recv(100) == b"READY=1"


def test_completion_knows_task_names(project):
    project.shell("db/backup.sh", "@schedule daily")
    project.shell("other.sh", "@schedule daily")
    script = 'eval "$(scriptrunner completion bash)"; COMP_WORDS=(scriptrunner why db); COMP_CWORD=2'
    done = subprocess.run(
        ["bash", "-c", f'{script}; _scriptrunner_completion scriptrunner; echo "${{COMPREPLY[@]}}"'],
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "db/backup.sh\n"


def test_every_command_has_an_example():
    assert [name for name, command in scriptrunner.commands.items() if "Example" not in command.help] == []


def on_a_terminal(project, *args, until, **env):
    ours, theirs = os.openpty()
    command = project.start(*args, stdout=theirs, stderr=theirs, env=project.env | env)
    os.set_blocking(ours, False)
    seen = bytearray()

    def shown():
        with open(ours, "rb", buffering=0, closefd=False) as terminal:
            seen.extend(terminal.read() or b"")
        return until.encode() in seen

    project.until(shown)
    command.signal(signal.SIGINT)
    command.wait()
    os.close(ours)
    os.close(theirs)
    return seen.decode(errors="replace")


def test_a_terminal_gets_output_colours_and_a_live_table(project):
    project.shell("a.sh", "@stopWait 0", f'echo progress=40 >> "$TASK_REPORT"; {GATED}')
    assert re.search(r"a\.sh \|\S* early", on_a_terminal(project, "watch", until="early"))
    assert "\x1b[36mrunning" in on_a_terminal(project, "list", "--watch", until="████░░░░░░ 40%")
    assert "\x1b" not in on_a_terminal(project, "list", until="a.sh", NO_COLOR="1") + project.cli("list").stdout


def test_a_folders_own_environment_is_used_and_can_still_post(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.tasks / ".venv"], check=True)
    body = "# @task\n# @queue\nimport runner, sys\nprint(sys.prefix, runner.post('plain').duplicate)\n"
    project.write("plain.py", body)
    project.write("shebang.py", f"#!/usr/bin/env python3\n{body}")
    for name in ("plain", "shebang"):
        assert project.cli("run", name).stdout == f"{project.tasks}/.venv False\n"
    assert len(project.json("jobs")) == 2


def test_a_locale_that_lacks_a_character_still_gets_its_listing(project):
    project.shell("日本.sh", "@schedule daily")
    assert "\\u65e5\\u672c.sh" in project.cli("list", env=project.env | {"PYTHONIOENCODING": "latin-1"}).stdout


def test_a_runner_stays_within_reach_while_its_settings_are_broken(project):
    project.write("scriptrunner.toml", 'project = "shop"\n')
    project.shell("a.sh", "", GATED)
    runner = project.watch()
    project.await_runs("a", "running")
    project.write("scriptrunner.toml", 'project = "shop\n')
    assert project.cli("stop", "a", "--tasks", "tasks").stdout == "stopped run 1\n"
    runner.stop()
    for flags in ((), ("--state", project.state)):
        assert "scriptrunner.toml:1" in project.cli("run", "a", *flags, code=1).stderr


def test_run_says_why_when_the_script_could_not(project):
    project.python("a.py", "@schedule manual")
    project.shell("silent.sh", "@schedule manual", "exit 3")
    (python := project.tasks / ".venv/bin/python").parent.mkdir(parents=True)
    python.symlink_to("/no/such/python")
    assert "make that virtual environment afresh" in project.cli("run", "a", code=1).stderr
    assert project.cli("run", "silent", code=3).stderr == "scriptrunner: run 2 failed: exit code 3\n"


def test_a_file_that_is_no_task_is_pointed_out(project):
    project.write("notes.py", "print()\n")
    assert "why the file notes.py is not one" in project.cli("why", "notes", code=1).stderr


def test_closing_its_terminal_stops_the_runner(project):
    ours, theirs = os.openpty()
    runner = project.watch(stdout=theirs)
    os.close(ours)
    os.close(theirs)
    runner.signal(signal.SIGHUP)
    assert runner.wait() == 0


def test_next_says_why_it_found_no_task_and_post_what_to_do_with_an_array(project):
    project.shell("backup.sh", "@schedule daily")
    assert "did you mean backup.sh?" in project.cli("next", "bakup", code=2).stderr
    refused = project.cli("post", "backup", "--stdin", "--state", project.out, input="[\n1,\n2\n]\n", code=1)
    assert "one payload on each line" in refused.stderr
    project.write("scriptrunner.toml", "timezone = Zurich")
    assert "scriptrunner.toml:1" in project.cli("next", "backup", code=1).stderr
