"""Dropping scripts into a watched folder, and changing them."""

import json
import os
import shutil
import signal
import subprocess

from tests.harness import is_alive

RECORD_CONTEXT = """
import json, os
with open(os.environ["OUT"] + "/seen", "a") as file:
    print(json.dumps({k: v for k, v in os.environ.items() if k.startswith("TASK_")}), file=file)
"""
GATED = 'echo $$ >> "$OUT/started"; while [ ! -e "$OUT/go" ]; do sleep 0.05; done; echo finished'


def test_a_dropped_script_runs_and_its_next_run_learns_of_its_bug(project):
    runner = project.watch()
    project.write("cleanup.py", f'"""Clean up.\n\n@task\n"""{RECORD_CONTEXT}')
    first = json.loads(project.await_lines("seen")[0])
    assert (first["TASK_NAME"], first["TASK_ITERATIONS"], first["TASK_LAST_ERROR"]) == ("cleanup.py", "0", "")

    project.write("cleanup.py", f'"""\n@task\n@schedule * * * * * *\n"""{RECORD_CONTEXT}1 / 0\n')
    last = json.loads(project.await_lines("seen", 3)[2])
    assert last["TASK_LAST_ERROR"] == "ZeroDivisionError: division by zero"
    assert json.loads(last["TASK_LAST_ERROR_JSON"]).keys() == {
        "message",
        "exit_code",
        "signal",
        "at",
        "run_id",
        "stderr_tail",
    }
    assert [last[f"TASK_{name}"] for name in ("ITERATIONS", "ERRORS", "CONSECUTIVE_ERRORS", "ATTEMPT")] == ["1"] * 4
    assert last["TASK_ID"] == first["TASK_ID"]
    assert last["TASK_SCHEDULED_FOR"].endswith(".000+00:00")
    assert "added cleanup.py" in runner.log and "changed cleanup.py" in runner.log


def test_workers_count_apart_and_their_counters_survive_a_restart(project):
    project.shell("loop.sh", "@workers 2 @sleepAfter 20ms", 'echo "$TASK_ITERATIONS" >> "$OUT/$TASK_ID"')
    for count in (3, 0):
        runner = project.watch()
        for name in ("task1-worker1", "task1-worker2"):
            project.await_lines(name, count or len(project.lines(name)) + 3)
        runner.stop()
    assert len(list(project.out.iterdir())) == 2
    for name in ("task1-worker1", "task1-worker2"):
        assert project.lines(name) == [str(n) for n in range(len(project.lines(name)))]


def test_a_renamed_script_keeps_its_pause_history_and_jobs(project):
    script = project.shell("old.sh", "@queue", "echo hello")
    project.cli("run", "old")
    runner = project.watch()
    project.cli("pause", "old")
    project.cli("post", "old")
    script.rename(project.tasks / "new.sh")
    runner.logged("renamed old.sh to new.sh")
    (task,) = project.json("list")
    assert (task["name"], task["paused"], task["last_run"]["status"]) == ("new.sh", True, "succeeded")
    project.cli("resume", "new")
    project.await_runs("new", "succeeded", 2)


def test_a_broken_edit_keeps_the_last_good_settings_across_a_restart(project):
    project.shell("a.sh", "@every 1s", 'echo old >> "$OUT/ran"')
    runner = project.watch()
    project.shell("a.sh", "@shedule daily", 'echo new >> "$OUT/new"')
    project.shell("never.sh", "@shedule daily", 'echo >> "$OUT/never"')
    runner.logged("tasks/never.sh:3: unknown tag @shedule; did you mean @schedule?")
    runner.stop()
    assert runner.log.count("tasks/a.sh:3") == 1
    project.watch()
    project.await_lines("new", len(project.lines("new")) + 2)
    kept, never = project.json("list")
    assert (kept["schedules"], len(kept["problems"]), never["state"]) == (["every 1s"], 1, "broken")
    assert project.lines("never") == []


def test_deleting_a_script_lets_its_run_finish(project):
    script = project.shell("a.sh", "@sleepAfter 0", GATED)
    runner = project.watch()
    project.await_lines("started")
    script.unlink()
    runner.logged("removed a.sh")
    (project.out / "go").touch()
    project.await_runs("a.sh", "succeeded")
    runner.stop()
    assert len(project.runs()) == 1
    assert project.cli("logs", "a").stdout == "finished\n"


def test_a_half_written_script_is_not_run(project):
    script = project.shell("a.sh", "@sleepAfter 0", 'echo whole >> "$OUT/ran"')
    project.watch()
    project.await_lines("ran")
    project.shell("clock.sh", "@every 1s", 'echo >> "$OUT/clock"')
    project.cli("pause", "a")  # A run that is under way would read the new text, and fail for it.
    project.until(lambda: not project.json("show", "a")["running"])
    with script.open("w") as file:
        print(
            "#!/bin/sh\n# @task\n# @sleepAfter 0\nword=half\ntrap 'echo $word >> \"$OUT/ran\"' EXIT",
            file=file,
            flush=True,
        )
        project.cli("resume", "a")
        project.await_lines("clock", len(project.lines("clock")) + 2)
        print("word=second", file=file)
    project.until(lambda: "second" in project.lines("ran"))
    assert set(project.lines("ran")) == {"whole", "second"}


def test_a_folder_that_vanishes_for_a_while_loses_no_history(project):
    project.shell("a.sh", "@sleepAfter 50ms @sleepAfterError 50ms", 'echo "$TASK_ITERATIONS" >> "$OUT/ran"')
    project.watch()
    project.await_lines("ran", 2)
    shutil.move(project.tasks, project.root / "away")
    project.cli("runs")
    shutil.copytree(project.root / "away", project.tasks)
    counts = project.await_lines("ran", len(project.lines("ran")) + 3)
    assert counts == [str(n) for n in range(len(counts))]


def test_a_swapped_release_symlink_takes_effect(project):
    for release in ("one", "two"):
        project.shell(f"{release}/a.sh", "@sleepAfter 50ms", f'echo >> "$OUT/{release}"')
    os.symlink(project.tasks / "one", project.root / "current")
    project.watch("current")
    project.await_lines("one")
    subprocess.run(["ln", "-sfn", project.tasks / "two", project.root / "current"], check=True)
    project.await_lines("two")


def test_hooks_apply_in_order_and_an_edit_takes_effect_on_the_next_run(project):
    project.write(".env", "TRAIL=env$x\n")
    project.write("_bootstrap.sh", 'export TRAIL="$TRAIL sh"\n')
    project.write("_bootstrap.py", 'import os\nos.environ["TRAIL"] += " py"\n')
    project.shell("sub/a.sh", "@schedule manual", 'echo "$TRAIL $PWD ${SCRIPTRUNNER_LOG_LEVEL:-unset}"')
    project.watch(env=project.env | {"SCRIPTRUNNER_LOG_LEVEL": "debug"})
    assert project.cli("run", "sub/a").stdout == f"env$x sh py {project.home} unset\n"
    project.write("sub/.env", "TRAIL=nearer\n")
    assert project.cli("run", "sub/a").stdout.startswith("nearer sh py")


def test_bad_input_affects_its_own_task_and_is_named_once(project):
    project.write("lost.rb", "#!/no/such/ruby\n# @task\n# @sleepAfterError 10ms\n")
    project.write("sub/_bootstrap.py", 'raise RuntimeError("no database")\n')
    project.shell("sub/a.sh", "@sleepAfterError 10ms", 'echo >> "$OUT/never"')
    (project.tasks / "binary.py").write_bytes(bytes(range(256)))
    project.shell("good.sh", "", "true")
    runner = project.watch()
    project.await_runs("good", "succeeded")
    project.await_runs("lost", "failed", 3)
    project.await_runs("sub/a", "failed", 3)
    runner.stop()
    assert (runner.log.count("/no/such/ruby"), runner.log.count("no database")) == (1, 1)
    assert "Traceback" not in runner.log and project.lines("never") == []
    problems = {p["file"]: p["message"] for p in project.json("check", code=1)["problems"]}
    assert "/no/such/ruby" in problems["tasks/lost.rb"] and "no database" in problems["tasks/sub/_bootstrap.py"]


def test_ctrl_c_says_what_it_waits_for_and_a_second_one_ends_the_runs(project):
    project.shell("slow.sh", "@stopWait 1h", GATED)
    runner = project.watch()
    (pid,) = project.await_lines("started")
    os.killpg(runner.pid, signal.SIGINT)
    runner.logged("waiting up to 1h for slow.sh (run 1)")
    assert is_alive(int(pid))
    os.killpg(runner.pid, signal.SIGINT)
    assert runner.wait() == 0
    assert not is_alive(int(pid))
    assert [run["status"] for run in project.runs()] == ["stopped"]


def test_after_the_stop_wait_a_run_is_ended_or_left_to_finish(project):
    project.shell("forced.sh", "@stopWait 100ms @forceStop true", GATED)
    project.shell("spared.sh", "@stopWait 100ms", GATED)
    runner = project.watch()
    project.await_lines("started", 2)
    runner.stop()
    assert {run["task"]: run["status"] for run in project.runs()} == {"forced.sh": "stopped", "spared.sh": "running"}
    (project.out / "go").touch()
    project.await_runs("spared", "succeeded")
    assert project.cli("logs", "spared").stdout == "finished\n"


def test_a_second_watch_is_refused_naming_the_first(project):
    first = project.watch()
    assert f"pid {first.pid}" in project.cli("watch", code=1).stderr


def test_sighup_reopens_the_log_and_keeps_running(project):
    log = project.root / "own.log"
    runner = project.watch("--log-file", log, "--log-format", "json")
    log.rename(project.root / "rotated.log")
    runner.signal(signal.SIGHUP)
    project.shell("a{0}.sh", "", "echo 'bad {x}' >&2; exit 3")
    project.until(lambda: log.exists() and "failed" in log.read_text())
    record = json.loads(log.read_text().splitlines()[-1])
    assert (record["level"], record["task"], record["exit_code"]) == ("warning", "a{0}.sh", 3)
    assert "bad {x}" in record["message"]


def test_output_cannot_forge_lines_of_the_log_or_a_listing(project):
    project.shell("a.sh", "", r"printf 'one\r2030 error forged\033[2K\033[31m!\n' >&2; exit 1")
    runner = project.watch("--passthrough")
    runner.logged("run 1 failed")
    assert "a.sh | one\\r2030 error forged\\x1b[2K!\n" in runner.log
    for text in (runner.log_file.read_bytes(), project.cli("runs", text=False, input=b"").stdout):
        assert b"\x1b" not in text and b"\r" not in text


def test_a_reader_that_stalls_holds_up_no_run(project):
    project.shell("noisy.sh", "@sleepAfter 0", 'seq 20000; echo >> "$OUT/ran"')
    project.start("watch", "--passthrough", stdout=subprocess.PIPE)
    project.await_lines("ran", 20)
