"""What colleagues on one server need: who paused this, who did that, and why a time was missed."""

import re
import time


def by(project, user, *args, **options):
    return project.cli(*args, env=project.env | {"SUDO_USER": user}, **options).stdout.strip()


def paused(project):
    return [task["name"] for task in project.json("list") if task["paused"]]


def audited(project, *args):
    return [(e["who"], e["action"], e["detail"]) for e in reversed(project.json("audit", *args))]


def test_a_maintenance_window_leaves_an_earlier_pause(either):
    project = either
    project.shell("backup/dump.sh", "@schedule manual")
    project.shell("tick.sh", "@every 200ms", 'echo >>"$OUT/ticks"')
    project.watch()
    by(project, "alice", "pause", "dump.sh", "--reason", "new\ndisks", "--for", "2h")
    by(project, "bob", "pause", "--all", "--reason", "upgrade")
    project.shell("late.sh", "@every 200ms", 'echo >>"$OUT/late"')
    project.await_runs("late", "skipped")
    assert re.search(
        r"paused by alice since \S+ until [^a-z]+: new disks\.\nIt is paused with all tasks by bob .*: upgrade",
        project.cli("why", "dump").stdout,
    )
    assert "late.sh, tick.sh, with all tasks by bob: upgrade" in project.cli("list").stdout

    assert by(project, "bob", "resume", "tick") == "resumed tick.sh; the pause of all tasks goes on for the others"
    project.await_lines("ticks", len(project.lines("ticks")) + 1)
    assert project.lines("late") == []
    assert "resumed late.sh; backup/dump.sh stays paused by alice until" in by(project, "bob", "resume", "--all")
    assert paused(project) == ["backup/dump.sh"]
    assert audited(project, "dump") == [
        (None, "add", ""),
        ("alice", "pause", "for 2h: new disks"),
        ("bob", "pause", "upgrade"),
        ("bob", "resume", ""),
    ]


def test_a_timed_pause_ends_by_itself(project):
    project.shell("mail.sh", "@queue", 'date +%s.%N >>"$OUT/mail"')
    project.shell("loop.sh", "@sleepAfter 1h", 'date +%s.%N >>"$OUT/loop"')
    project.write("scriptrunner.toml", "start_paused = true")
    project.cli("tick")
    project.cli("pause", "--all", "--for", "300ms")
    project.cli("resume", "mail", "loop")
    project.cli("pause", "mail", "--for", "300ms")
    project.until(lambda: not paused(project))  # With no runner up.

    began = time.time()
    project.cli("pause", "--all", "--for", "2s")
    project.cli("post", "mail")
    project.watch()
    assert min(float(project.await_lines(name)[0]) for name in ("mail", "loop")) >= began + 2


def test_the_log_has_each_action_and_change_but_no_secret(project):
    project.shell("job.sh", "@schedule daily @timeout 1m @env KEY=first @args --pass hunter2", "exit 1")
    by(project, "alice", "run", "job", code=1)
    by(project, "bob", "rerun", "1", code=1)
    job = project.json("post", "job", "--delay", "1h")["id"]
    by(project, "alice", "jobs", "retry", job)
    by(project, "bob", "jobs", "cancel", job)
    by(project, "bob", "jobs", "cancel", job, code=1)
    project.shell("job.sh", "@schedule daily @timeout 2m @env KEY=second @args --pass hunter3", "sleep 60")
    project.start("run", "job", env=project.env | {"SUDO_USER": "alice"})
    (run,) = project.await_runs("job", "running")
    by(project, "bob", "stop", "--all")
    assert audited(project) == [
        (None, "add", ""),
        ("alice", "run", "job 1"),
        ("bob", "rerun", "job 2, of run 1"),
        ("alice", "retry", f"job {job}"),
        ("bob", "cancel", f"job {job}"),
        (None, "change", "script edited; @env KEY changed; @timeout 1m -> 2m; @args changed"),
        ("alice", "run", f"job {run['job']}"),
        ("bob", "stop", f"run {run['id']}"),
    ]


def test_a_commands_own_zone_and_overlay_are_no_change(either):
    project = either
    settings = '[env.prod.defaults]\ntimeout = "2h"\n[env.prod.tasks.extra]\ncommand = "true"\nschedule = "manual"'
    project.write("scriptrunner.toml", settings)
    project.shell("job.sh", "@schedule daily @retries 1")
    project.cli("tick")
    project.cli("list", env=project.env | {"TZ": "Asia/Tokyo"})
    project.shell("job.sh", "@schedule daily @retries 2")
    assert [action for _, action, _ in audited(project, "--env", "prod")] == ["add"]
    assert audited(project) == [(None, "add", ""), (None, "change", "script edited; @retries 1 -> 2")]
    project.cli("list", "--env", "prod")
    project.cli("tick", "--env", "prod")  # For a runner, it is a change.
    assert sorted(audited(project)[2:]) == [(None, "add", ""), (None, "change", "@timeout none -> 2h")]


def test_a_reason_keeps_no_secret(project):
    project.write(".env", "API_TOKEN=correct-horse").chmod(0o600)
    project.shell("job.sh", "@schedule manual")
    project.cli("tick")
    project.cli("pause", "job", "--reason", "401 for correct-horse at https://me:pw@shop/?password=other")
    masked = "401 for *** at https://***@shop/?password=***"
    assert project.json("show", "job")["pauses"][0]["reason"] == audited(project)[-1][2] == masked


def test_a_steps_waiting_triggers_can_be_dropped(either):
    project = either
    project.shell("first.sh", "@schedule manual")
    project.shell("step.sh", "@after first", 'echo >>"$OUT/step"; until [ -e "$OUT/go" ]; do sleep 0.02; done')
    project.shell("last.sh", "@needs step")
    project.shell("loop.sh", "@sleepAfter 1h")
    project.watch()
    for _ in range(3):
        project.cli("run", "first")
    project.await_lines("step")
    assert by(project, "bob", "stop", "--all", "--waiting") == "dropped 2 waiting jobs"
    assert audited(project, "step")[-1][:2] == ("bob", "cancel")
    (project.out / "go").touch()
    project.await_runs("last", "succeeded")
    assert project.runs("last", "skipped") and len(project.runs("step")) == 1


def test_the_state_alone_leads_to_the_task_folder(project):
    project.shell("job.sh", "@schedule manual")
    project.write("scriptrunner.toml", 'timezone = "Asia/Tokyo"')
    project.cli("tick")
    state, elsewhere = ("--state", project.state), {"cwd": project.out}
    project.cli("new", "other", *state, **elsewhere)
    assert [task["name"] for task in project.json("check", *state, **elsewhere)["tasks"]] == ["job.sh", "other.py"]
    assert "+09:00" in project.cli("next", "daily", *state, **elsewhere).stdout


def test_a_catch_up_and_a_skip_tell_of_their_own_time(project):
    project.shell("made-up.sh", "@every 1s @catchup all")
    project.shell("dropped.sh", "@every 1s @catchup skip")
    project.write("scriptrunner.toml", '[defaults]\ntimeout = "1h"')
    project.watch().stop()
    stopped = time.time()
    project.until(lambda: time.time() > stopped + 1.1)
    runner = project.watch()
    project.await_runs("dropped", "skipped")
    project.until(lambda: [run for run in project.runs("made-up", "succeeded") if run["catchup"]])
    runner.stop()
    assert re.search(
        r"catch-up: .* was missed because the runner was down, and made up at ", project.cli("runs").stdout
    )
    assert not any(run["catchup"] for run in project.runs("dropped"))
    assert re.search(r"@timeout +1h  \(from \[defaults\]\)", project.cli("show", "dropped").stdout)


def test_a_bare_file_name_must_be_unambiguous(project):
    for name in ("a/dump.sh", "b/dump.sh"):
        project.shell(name, "@schedule manual")
    assert "could be a/dump.sh or b/dump.sh" in project.cli("why", "dump", code=2).stderr
    project.shell("dump.py", "@schedule manual")
    assert project.json("why", "dump")["task"] == "dump.py"
