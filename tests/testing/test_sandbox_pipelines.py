from datetime import UTC, datetime

import pytest

from runner.model.errors import UserError
from runner.testing import Sandbox
from tests.harness import task_text

POST = "import runner\nfor n in range(3): runner.post('work', {'n': n})"


@pytest.fixture
def sandbox(folder):
    with Sandbox(folder) as sandbox:
        yield sandbox


def states(pipeline):
    return [f"{job.task[:-3]} {job.state}" for job in pipeline.jobs]


def test_a_failure_skips_a_join_and_a_rerun_carries_on(sandbox, write):
    write("dump.sh", task_text("@input level:int=3", 'echo result.archive=a.gz >>"$TASK_REPORT"'))
    write("one.sh", task_text("@after dump @input archive", 'echo "$TASK_SCHEDULED_FOR $TASK_PIPELINE_ID"'))
    write("two.sh", task_text("@after dump @retries 1", '[ "$UP" = yes ]'))
    write("verify.sh", task_text("@needs one, two", ""))
    write("alarm.sh", task_text("@afterFailure two", ""))
    write("clean.sh", task_text("@finally dump", ""))
    assert sandbox.run("dump").ok and sandbox.queue.jobs == []

    pipeline = sandbox.run_pipeline("dump", scheduled_for=datetime(2030, 3, 1, tzinfo=UTC))
    before = ["dump completed", "one completed", "two failed", "alarm completed", "verify skipped", "clean completed"]
    assert states(pipeline) == before and not pipeline.ok
    assert (pipeline["verify"].error, len(pipeline["two"].runs)) == ("two.sh failed", 2)
    assert pipeline["one"].payload == {"level": 3, "archive": "a.gz"}
    time, id = pipeline["one"].runs[0].stdout.split()
    assert (datetime.fromisoformat(time), int(id)) == (datetime(2030, 3, 1, tzinfo=UTC), pipeline["dump"].id)

    pipeline.rerun("two", env={"UP": "yes"})
    assert states(pipeline) == [*before, "two completed", "verify completed", "clean completed"] and pipeline.ok
    with pytest.raises(UserError, match="no failed job"):
        pipeline.rerun("two")


def test_a_join_waits_for_the_jobs_that_were_posted(sandbox, write):
    write("split.py", task_text("@schedule manual", POST))
    write("work.sh", task_text("@queue @input n:int @retries 0", '[ "$INPUT_N" != "$BAD" ]'))
    write("join.sh", task_text("@needs split, work", ""))
    write("note.sh", task_text("@after work", ""))
    pipeline = sandbox.run_pipeline("split")
    assert states(pipeline) == ["split completed", *["work completed"] * 3, "note completed", "join completed"]
    assert sandbox.queue.jobs == []

    pipeline = sandbox.run_pipeline("split", env={"BAD": "1"})
    assert pipeline["join"].state == "skipped"
    pipeline.rerun("work", env={"BAD": ""})
    assert pipeline.ok and pipeline["work"].payload == {"n": 1} and pipeline["join"].state == "completed"


def test_a_step_that_lacks_an_input_fails(sandbox, write):
    write("a.sh", task_text("@schedule manual", ""))
    write("b.sh", task_text("@after a @input file", ""))
    write("c.sh", task_text("@afterFailure a", ""))
    pipeline = sandbox.run_pipeline("a")
    assert "the input file is missing" in pipeline["b"].error and "b" in pipeline and "c" not in pipeline
