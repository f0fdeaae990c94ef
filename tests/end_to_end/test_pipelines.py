"""Steps, joins and fan-out, through the installed command and on both databases."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest

import runner
from runner.engine.pipelines import backlog

GATE = 'while [ ! -e "$OUT/go" ]; do sleep 0.02; done'
NOTE = 'echo "$TASK_NAME $(cat "${TASK_PAYLOAD_FILE:-/dev/null}")" >> "$OUT/ran"'


def outcomes(project, pipeline):
    runs = project.json("runs", "--pipeline", pipeline)[::-1]
    return [(Path(run["task"]).stem, run["status"]) for run in runs]


def test_the_sample_backup_survives_a_failed_upload(either):
    shutil.copytree(Path(__file__).parents[2] / "sample_tasks/backup", either.tasks, dirs_exist_ok=True)
    folder = either.home / ".cache/scriptrunner-samples/backup"
    folder.mkdir(parents=True)
    (folder / "site-b").touch()  # A file where its folder should be.
    either.watch()
    either.cli("run", "dump", "--as-of", "2030-05-06 02:00")
    (clean_up,) = either.await_runs("clean-up", "succeeded")
    (failed,), (skipped,) = either.runs("upload-b"), either.runs("verify")
    assert (failed["status"], skipped["status"], skipped["reason"]) == (
        "failed",
        "skipped",
        "pipeline: upload-b.sh failed",
    )
    assert "because upload-b.sh failed" in either.cli("why", "verify").stdout
    assert [path.name for path in folder.glob("2030*")] == ["2030-05-06.txt.gz"]

    (folder / "site-b").unlink()
    either.cli("rerun", failed["id"])
    either.await_runs("clean-up", "succeeded", 2)
    assert outcomes(either, clean_up["pipeline"])[6:] == [
        (task, "succeeded") for task in ("upload-b", "verify", "clean-up")
    ]
    assert [path.parent.name for path in sorted(folder.rglob("2030*"))] == ["site-a", "site-b"]
    assert {run["scheduled_for"] for run in either.runs()} == {failed["scheduled_for"]}


def test_pipelines_of_the_same_tasks_keep_their_results_apart(either):
    either.shell("first.sh", "@queue @workers 4 @input n:int", 'echo "result.from_first=$INPUT_N" >> "$TASK_REPORT"')
    for side in "ab":
        body = f'sleep 0.0$(($$ % 5)); echo "result.{side}=$INPUT_N" >> "$TASK_REPORT"'
        either.shell(f"{side}.sh", "@after first @workers 3 @input n:int", body)
    either.shell("join.sh", "@needs a, b", NOTE)
    either.watch()
    for n in range(8):
        either.cli("post", "first", "--payload", json.dumps({"n": n}))
    payloads = [json.loads(line.split(" ", 1)[1]) for line in either.await_lines("ran", 8)]
    expected = [{"n": n, "from_first": str(n), "a": str(n), "b": str(n)} for n in range(8)]
    assert sorted(payloads, key=lambda payload: payload["n"]) == expected


def test_a_fan_out_joins_once_and_a_retried_job_carries_it_on(either):
    either.shell("split.sh", "@schedule manual", "seq 30 | scriptrunner post work --stdin")
    either.shell(
        "work.sh", "@queue @workers 3 @retries 0", '[ "$(cat "$TASK_PAYLOAD_FILE")" != 7 ] || [ -e "$OUT/go" ]'
    )
    either.shell("join.sh", "@needs work", NOTE)
    either.watch()
    either.cli("run", "split")
    assert [run["reason"] for run in either.await_runs("join", "skipped")] == ["pipeline: work.sh failed"]
    (either.out / "go").touch()
    either.cli("jobs", "retry", "--task", "work")
    (join,) = either.await_runs("join", "succeeded")
    assert Counter(outcomes(either, join["pipeline"]))["work", "succeeded"] == 30
    assert outcomes(either, join["pipeline"])[-1] == ("join", "succeeded")


def test_a_join_says_what_it_waits_for_and_gives_up_when_that_is_cancelled(either):
    either.shell("split.sh", "@schedule manual", "scriptrunner post work")
    either.shell("work.sh", "@queue")
    either.shell("join.sh", "@needs split, work")
    either.shell("clean.sh", "@finally split")
    either.watch()
    either.cli("pause", "work")
    either.cli("run", "split")
    for step in ("join", "clean"):
        assert (
            f"In pipeline {either.runs()[0]['pipeline']} it waits for work.sh (paused)."
            in either.cli("why", step).stdout
        )
    either.cli("jobs", "cancel", "--task", "work")
    either.await_runs("clean", "succeeded")
    assert [run["reason"] for run in either.runs("join")] == ["pipeline: work.sh was stopped or did not run"]


def test_an_edit_frees_a_join_that_was_waiting(project):
    project.shell("first.sh", "@schedule manual")
    project.shell("slow.sh", "@after first", GATE)
    project.shell("join.sh", "@needs first, slow")
    project.watch()
    project.cli("run", "first")
    project.await_runs("slow", "running")
    project.shell("join.sh", "@needs first")
    project.await_runs("join", "succeeded")


def test_a_pipeline_ends_when_a_step_is_skipped_for_its_dates_or_the_size_of_its_payload(project):
    large = """printf 'result.%s=%0600000d\\n' "$TASK_NAME" 1 >> "$TASK_REPORT\""""
    project.shell("first.sh", "@schedule manual", large)
    project.shell("second.sh", "@after first", large)
    project.shell("third.sh", "@after second")
    project.shell("early.sh", "@after first @from 2999-01-01")
    project.shell("late.sh", "@after first @until 2020-01-01")
    project.shell("off.sh", "@after first @enabled false")
    for step in ("third", "early", "late", "off"):
        project.shell(f"needs-{step}.sh", f"@needs first, {step}")
    project.cli("run", "first")
    project.cli("tick")
    assert {run["task"]: run["reason"] for run in project.runs() if run["task"].startswith("needs-")} == {
        "needs-third.sh": "pipeline: the results for third.sh add up to more than 1 MB",
        "needs-early.sh": "pipeline: early.sh is before its @from",
        "needs-late.sh": "pipeline: late.sh is past its @until",
        "needs-off.sh": "pipeline: off.sh never ran (it has @enabled false)",
    }


def test_triggers_of_a_step_that_cannot_start_do_not_pile_up(project, monkeypatch, tmp_path):
    monkeypatch.setattr(backlog, "MAX_WAITING_TRIGGERS", 2)
    project.shell("first.sh", "@sleepAfter 0")
    project.shell("second.sh", "@after first @host no-such-host")
    for _ in range(4):
        runner.tick(project.tasks, state=tmp_path / "own-state")
    skipped = project.json("runs", "second", "--state", tmp_path / "own-state")
    assert [run["reason"] for run in skipped] == ["pipeline: second.sh has too many triggers waiting"] * 2


def test_a_file_name_that_is_not_utf8_reaches_the_next_step(either):
    either.shell("first.sh", "@schedule manual", r"""printf 'result.file=a\377\n' >> "$TASK_REPORT" """)
    either.shell("step.sh", "@after first @input file", 'printf %s "$INPUT_FILE" > "$OUT/name"')
    either.cli("run", "first")
    either.cli("tick")
    assert (either.out / "name").read_bytes() == b"a\xff"


def test_a_step_masks_what_was_secret_for_the_tasks_before_it(project):
    report = 'printf "result.a=$DB_PASSWORD\\nresult.b=$PIN\\nresult.token=issued-today\\nresult.rows=12\\n"'
    tags = "@schedule manual @env DB_PASSWORD=correct-horse @env PIN=4711 @env API_KEY=never-passed @secret PIN"
    project.shell("first.sh", f"{tags} @input code @secret code", f'{report} >> "$TASK_REPORT"')
    project.shell("second.sh", "@after first")
    project.shell("third.sh", "@after second", 'tee "$OUT/got" < "$TASK_PAYLOAD_FILE"; echo; echo never-passed')
    project.watch()
    project.cli("run", "first", "code=90210")
    project.await_runs("third", "succeeded")
    real = {"code": "90210", "a": "correct-horse", "b": "4711", "token": "issued-today", "rows": "12"}
    assert json.loads((project.out / "got").read_text()) == real
    payload, other = project.cli("logs", "third").stdout.splitlines()[-2:]
    assert (json.loads(payload), other) == (dict.fromkeys(real, "***") | {"rows": "12"}, "never-passed")


def test_why_counts_the_triggers_that_wait(project):
    project.shell("first.sh", "@schedule manual")
    project.shell("step.sh", "@after first")
    for _ in range(2):
        project.cli("run", "first")
    assert "It has 2 triggers waiting." in project.cli("why", "step").stdout


def test_no_trigger_is_dropped_while_a_step_is_busy_unless_it_sets_overlap(project):
    project.shell("first.sh", "@schedule manual")
    project.shell("each.sh", "@after first", GATE)
    project.shell("lossy.sh", "@after first @overlap skip", f"{GATE} # It may skip.")
    project.watch()
    for _ in range(4):
        project.cli("run", "first")
    project.await_runs("lossy", "skipped", 3)
    (project.out / "go").touch()
    assert [run["pipeline"] for run in project.await_runs("each", "succeeded", 4)] == [
        run["pipeline"] for run in project.runs("first")
    ]


def test_triggers_from_a_queue_merge_into_the_newest(either):
    either.shell("work.sh", "@queue", 'echo >> "$OUT/done"')
    either.shell("report.sh", "@after work", f'wc -l < "$OUT/done" >> "$OUT/seen"; {GATE}')
    either.watch()
    either.cli("post", "work")
    either.await_lines("seen")
    for _ in range(2):
        either.cli("post", "work", "--stdin", input="1\n" * 10)
    either.await_runs("work", "succeeded", 21)
    (either.out / "go").touch()
    either.await_runs("report", "succeeded", 2)
    assert ([int(line) for line in either.lines("seen")], len(either.runs("report"))) == ([1, 21], 2)


def test_after_failure_waits_for_the_last_retry_and_ignores_a_stop(project):
    project.shell(
        "flaky.sh", "@queue @retries 2 @retryDelay 10ms", 'echo "result.try=$TASK_ATTEMPT" >> "$TASK_REPORT"; exit 1'
    )
    project.shell("stuck.sh", "@queue", GATE)
    project.shell("alarm.sh", "@afterFailure flaky, stuck", NOTE)
    project.shell("clean.sh", "@finally stuck")
    project.watch()
    project.cli("post", "stuck")
    project.await_runs("stuck", "running")
    project.cli("stop", "stuck")
    project.await_runs("clean", "succeeded")
    project.cli("post", "flaky")
    assert project.await_lines("ran") == ['alarm.sh {"try": "3"}']


def test_each_iteration_of_a_loop_is_a_pipeline(project):
    project.shell("loop.sh", "@sleepAfter 10ms", 'echo "result.n=$TASK_ITERATIONS" >> "$TASK_REPORT"')
    project.shell("join.sh", "@needs loop", NOTE)
    project.watch()
    assert project.await_lines("ran", 3)[:3] == [f'join.sh {{"n": "{n}"}}' for n in range(3)]


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        ("@needs a, b", "step.sh:3: @needs names a.sh and b.sh, which each start a pipeline of their own"),
        ("@needs a, after-b", "@needs names a.sh and after-b.sh, but a.sh and b.sh each start a pipeline of their own"),
        ("@finally aa", '@finally "aa" names no task'),
        ("@afterFailure step", "@afterFailure makes a cycle of step.sh"),
    ],
)
def test_check_finds_pipelines_that_cannot_work(project, tags, message):
    project.shell("a.sh", "@schedule daily")
    project.shell("b.sh", "@schedule hourly")
    project.shell("after-b.sh", "@after b")
    project.shell("after-either.sh", "@after a, b")
    project.shell("sound.sh", "@needs b, after-b, after-either")
    project.shell("step.sh", tags)
    found = project.cli("check", code=1).stdout
    assert message in found
    assert "sound.sh:" not in found


def test_a_pipeline_of_too_many_tasks_is_refused(project):
    tables = [f'[tasks.t{n}]\ncommand = "true"\nafter = "t{n - 1}"' for n in range(1, 1001)]
    project.write("scriptrunner.toml", "\n".join(['[tasks.t0]\ncommand = "true"\nschedule = "daily"', *tables]))
    assert "its pipeline links 1,001 tasks, and the limit is 1,000" in project.cli("check", code=1).stdout
