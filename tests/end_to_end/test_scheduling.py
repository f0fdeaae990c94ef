"""When tasks start: overlap, catching up, order, limits and `tick`."""

import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

GATED = 'echo "$TASK_RUN_ID" >> "$OUT/started"; while [ ! -e "$OUT/go" ]; do sleep 0.05; done'
# Fails if another copy is inside at the same time.
ALONE = 'set -e; mkdir "$OUT/inside"; echo "$TASK_NAME" >> "$OUT/ran"; sleep 0.05; rmdir "$OUT/inside"'


def let_seconds_pass(count):
    """Time itself is what these tests wait for."""
    time.sleep(count + 0.05)


def seconds_accounted_for(runs):
    seconds = []
    for run in runs:
        first = int(datetime.fromisoformat(run["scheduled_for"]).timestamp())
        seconds += range(first, first + run.get("missed", 1))
    return sorted(seconds)


def test_an_overlap_is_skipped_recorded_once_and_explained(project):
    project.shell("slow.sh", "@every 1s", GATED)
    project.watch()
    project.until(lambda: any(run["missed"] > 1 for run in project.runs("slow", "skipped")))
    blocker, skipped = project.runs()
    assert skipped["blocked_by"] == blocker["id"]
    assert f"skipped: run {blocker['id']} has been running since" in project.cli("why", "slow").stdout
    assert "overlap" in project.cli("run", "slow", code=1).stderr


def test_queue_lets_one_time_wait(project):
    project.shell("slow.sh", "@every 1s @overlap queue", GATED)
    project.watch()
    (skipped,) = project.await_runs("slow", "skipped")
    (project.out / "go").touch()
    first, second = project.await_runs("slow", "succeeded", 2)[:2]
    assert first["scheduled_for"] < second["scheduled_for"] < skipped["scheduled_for"]
    assert second["started_at"] >= first["ended_at"]


def test_allow_runs_side_by_side_and_replace_ends_the_older_run(project):
    project.shell("allow.sh", "@every 1s @overlap allow", GATED)
    project.shell("replace.sh", "@every 1s @overlap replace", GATED)
    project.watch()
    project.await_runs("allow", "running", 3)
    assert project.await_runs("replace", "stopped", 2)[0]["reason"] == "replaced by a newer run"


def test_each_time_that_passed_while_down_has_a_run_or_a_reason(project):
    for catchup in ("once", "skip", "all"):
        project.shell(f"{catchup}.sh", f"@every 1s @catchup {catchup}")
    runner = project.watch()
    project.await_runs("skip", "succeeded")
    runner.stop()
    let_seconds_pass(3)
    runner = project.watch()
    project.await_runs("skip", "succeeded", len(project.runs("skip", "succeeded")) + 2)
    runner.stop()
    down = {}
    for task in ("once", "skip", "all"):
        runs = project.runs(task)
        seconds = seconds_accounted_for(runs)
        assert seconds == list(range(seconds[0], seconds[-1] + 1))
        down[task] = [run["missed"] for run in runs if run["reason"] == "runner down"]
    assert down["all"] == [] and down["skip"][0] >= 3
    assert down["once"] in ([down["skip"][0] - 1], down["skip"])  # Equal only if a time fell due at the very start.


def test_a_pause_lasts_across_restarts_and_its_misses_are_one_record(project):
    project.write("scriptrunner.toml", "start_paused = true\n")
    project.shell("db/a.sh", "@every 1s")
    runner = project.watch()
    project.until(lambda: [(run["reason"], run["missed"] > 1) for run in project.runs()] == [("paused", True)])
    runner.stop()
    project.watch()
    assert "It is paused" in project.cli("why", "db/a").stdout
    project.cli("resume", "--group", "db")
    project.await_runs("db/a", "succeeded")


def test_an_inactive_bootstrap_skips_runs_and_counts_no_error(project):
    project.write("_bootstrap.py", "def active():\n    return False\n")
    project.python("a.py", "@every 1s", "raise SystemExit(3)")
    project.watch()
    project.until(lambda: any(run["reason"] == "inactive" and run["missed"] > 1 for run in project.runs()))
    assert project.json("list")[0]["consecutive_failures"] == 0


def test_after_follows_only_a_success_and_retries_count_their_attempts(project):
    project.shell("first.sh", "@schedule '@reboot' @retries 2 @retryDelay 20ms", '[ "$TASK_ATTEMPT" = 3 ]')
    project.shell("second.sh", "@after first")
    runner = project.watch()
    project.await_runs("second", "succeeded")
    runner.stop()
    project.cli("tick")
    assert [(run["task"], run["status"], run["attempt"]) for run in project.runs()] == [
        ("first.sh", "failed", 1),
        ("first.sh", "failed", 2),
        ("first.sh", "succeeded", 3),
        ("second.sh", "succeeded", 1),
    ]


@pytest.mark.parametrize(("tags", "flags"), [("@lock disk", ()), ("", ("--max-parallel", 1))])
def test_a_lock_or_the_limit_keeps_tasks_apart_and_starves_none(project, tags, flags):
    for name in "abc":
        project.shell(f"{name}.sh", f"@sleepAfter 0 {tags}", ALONE)
    project.watch(*flags)
    assert sorted(project.await_lines("ran", 6)[:6]) == ["a.sh", "a.sh", "b.sh", "b.sh", "c.sh", "c.sh"]
    assert project.runs(status="failed") == []


def test_disabled_expired_and_future_tasks_start_only_by_hand(project):
    soon = (datetime.now(UTC) + timedelta(days=1)).strftime("%Y-%m-%d")
    for name, tags in (("off", "@enabled false"), ("past", "@until 2001-01-01"), ("soon", f"@from {soon} 23:59")):
        project.shell(f"{name}.sh", tags)
    project.cli("tick")
    assert project.runs() == []
    assert [task["state"] for task in project.json("list")] == ["disabled", "expired", "idle"]
    project.cli("run", "off")


def test_a_timeout_is_a_failure_that_the_next_run_hears_of(project):
    project.shell("a.sh", "@schedule manual @timeout 500ms", "sleep 60")
    assert "timed out" in project.cli("run", "a", code=143).stderr
    project.shell("a.sh", "@schedule manual", '[ -n "$TASK_LAST_ERROR" ] && echo "$TASK_ERRORS"')
    assert project.cli("run", "a").stdout == "1\n"


def test_tick_runs_what_came_due_once_and_gives_each_loop_an_iteration(project):
    project.shell("second.sh", "@every 1s @catchup skip")
    project.shell("loop.sh", "@workers 2 @sleepAfter 0")
    project.shell("asap.sh", "@schedule asap")
    project.cli("tick")
    let_seconds_pass(2)
    project.cli("tick")
    counts = {task: len(project.runs(task, "succeeded")) for task in ("second", "loop", "asap")}
    assert counts == {"second": 1, "loop": 4, "asap": 2}


def test_tick_is_safe_while_the_last_one_still_runs(project):
    project.shell("slow.sh", "@schedule asap", GATED)
    first = project.start("tick")
    project.await_lines("started")
    project.cli("tick")
    (project.out / "go").touch()
    assert first.wait() == 0
    assert [run["status"] for run in project.runs()] == ["succeeded", "skipped"]


def test_tick_for_a_while_keeps_loops_going_and_exits_with_their_result(project):
    project.shell("loop.sh", "@sleepAfter 10ms @sleepAfterError 1h", '[ "$TASK_ITERATIONS" != 2 ]')
    tick = project.start("tick", "--for", "1h")
    tick.logged("run 3 failed")
    tick.signal(signal.SIGTERM)
    assert tick.wait() == 1
    assert [run["status"] for run in project.runs()] == ["succeeded", "succeeded", "failed"]


def test_tick_for_a_while_ends_by_itself_and_waits_for_its_runs(project):
    project.shell("slow.sh", "@schedule asap @overlap allow", "sleep 1")
    project.cli("tick", "--for", "100ms")
    assert {run["status"] for run in project.runs()} == {"succeeded"}


def test_a_listing_made_with_other_settings_costs_a_task_none_of_its_times(project):
    project.write("scriptrunner.toml", '[env.live.tasks.a]\ncommand = "true"\nschedule = "every 1s"\n')
    project.cli("tick", "--env", "live")
    assert project.json("list") == []
    let_seconds_pass(1)
    project.cli("tick", "--env", "live")
    assert len(project.runs("a", "succeeded")) == 1


def test_an_edit_between_ticks_loses_no_due_time(project):
    for name in ("kept", "moved"):
        project.shell(f"{name}.sh", "@every 1s")
    project.cli("tick")
    let_seconds_pass(1)
    project.shell("kept.sh", "@every 1s @until 2099-01-01")
    project.shell("moved.sh", "@schedule once 2099-01-01")
    project.cli("tick")
    assert len(project.runs("kept", "succeeded")) == 1
    assert "schedule has changed" in project.cli("why", "moved").stdout


def test_a_listing_does_not_defeat_start_paused(project):
    project.write("scriptrunner.toml", "[env.live]\nstart_paused = true\n")
    project.cli("tick", "--env", "live")
    project.shell("a.sh", "")
    project.cli("list")
    project.cli("tick", "--env", "live")
    assert (project.runs(), project.json("list")[0]["paused"]) == ([], True)


def test_a_long_tick_takes_in_edits(project):
    table = '[tasks.a]\ncommand = "echo {} >> $OUT/ran"\nsleep_after = "50ms"\n'
    project.write("scriptrunner.toml", table.format("old"))
    project.start("tick", "--for", "1m")
    project.await_lines("ran")
    project.write("scriptrunner.toml", table.format("newer"))
    project.until(lambda: "newer" in project.lines("ran"))
