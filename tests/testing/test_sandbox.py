import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import runner
from runner.model.errors import UserError
from runner.testing import Sandbox

ECHO = """
    # @task
    # @queue
    import runner

    class Echo(runner.Task):
        def invoke(self, context):
            print(context.run_id, context.payload)
    """


@pytest.fixture
def sandbox(folder):
    with Sandbox(folder) as sandbox:
        yield sandbox


def test_a_script_runs_with_its_hooks_and_a_chosen_context(sandbox, write):
    write(".env", "A=dotenv")
    write("_bootstrap.py", "import os; os.environ['B'] = 'bootstrap'")
    write(
        "report.sh",
        """
        # @task "Report"
        echo "$A $B $C $TASK_ITERATIONS $TASK_SCHEDULED_FOR $(cat "$TASK_PAYLOAD_FILE")"
        echo progress=40 >> "$TASK_REPORT"
        echo broken >&2
        exit 3
        """,
    )
    result = sandbox.run("Report", [1], env={"C": "own"}, iterations=7, scheduled_for=datetime(2027, 3, 1, tzinfo=UTC))
    assert result.stdout == "dotenv bootstrap own 7 2027-03-01T00:00:00.000+00:00 [1]\n"
    assert (result.ok, result.exit_code, result.stderr, result.progress) == (False, 3, "broken\n", 40)
    assert "broken" in result.error


def test_a_class_keeps_its_state_and_counters_until_it_is_edited(sandbox, write):
    write("_bootstrap.py", "def provide(): return {'total': 10}")
    script = """
        # @task
        import runner

        class Sum(runner.Task):
            total: int

            def invoke(self, context):
                self.total += context.payload
                print(self.total, context.iterations, context.errors)
        """
    write("sum.py", script)
    assert [sandbox.run("sum", number).stdout for number in (1, "x", 2)] == ["11 0 0\n", "", "13 1 1\n"]
    write("sum.py", script.replace("+=", "*= 2 *"))
    assert sandbox.run("sum", 2).stdout == "40 2 1\n"


def test_a_listener_is_given_a_chosen_event(sandbox, write):
    write(
        "ear.py", "# @listener\nimport runner\nclass L(runner.Listener):\n def on_error(s, e): print(e.task, e.error)"
    )
    assert sandbox.run("ear", event="error", name="a.py", last_error="boom").stdout == "a.py boom\n"


def test_mistakes_are_named(sandbox, write):
    write("typo.py", "# @task\n# @shedule daily\n")
    write("echo.py", ECHO)
    with pytest.raises(UserError, match="@shedule"):
        sandbox.run("typo")
    with pytest.raises(TypeError, match="no 'iteration'; it has .*iterations"):
        sandbox.run("echo", iteration=1)
    with pytest.raises(runner.PostError, match="no task ecko"):
        runner.post("ecko")


def test_jobs_run_at_once_and_in_order(sandbox, write):
    write("echo.py", ECHO)
    write(
        "spread.py",
        """
        # @task
        # @queue
        import runner
        print([runner.post("echo", {key: (1,)}, name=str(key)).duplicate for key in (1, 2, 1)])
        runner.post("echo", "later", delay="1h")
        runner.post("echo", "sooner", delay=60)
        """,
    )
    queue = sandbox.queue
    runner.post("spread")
    assert (queue.queued, queue.completed, queue.delayed) == (0, 3, 2)
    queue.run_delayed()
    assert (queue.completed, queue.delayed) == (5, 0)
    outputs = [job.runs[0].stdout for job in queue.jobs]
    assert outputs == ["[False, False, True]\n", "2 {'1': [1]}\n", "3 {'2': [1]}\n", "5 later\n", "4 sooner\n"]


def test_jobs_can_be_held_and_posted_from_any_thread(sandbox, write):
    write("echo.py", ECHO)
    sandbox.queue.immediate = False
    with ThreadPoolExecutor() as pool:
        pool.submit(runner.post, "echo", "x" * 900_000).result()
    assert (sandbox.queue.queued, sandbox.queue.completed) == (1, 0)
    sandbox.queue.run_queued()
    assert sandbox.queue.jobs[0].runs[0].stdout == f"1 {'x' * 900_000}\n"


def test_failed_jobs_are_retried_without_waiting(sandbox, write):
    write("flaky.sh", '# @task\n# @queue\n# @retries 2\n[ "$TASK_ATTEMPT" -ge "$(cat "$TASK_PAYLOAD_FILE")" ]')
    runner.post("flaky", 2)
    runner.post("flaky", 9)
    assert [(job.state, job.attempt) for job in sandbox.queue.jobs] == [("completed", 2), ("failed", 3)]
    assert (sandbox.queue.retries, sandbox.queue.failed) == (3, 1)


def test_an_inactive_tasks_job_waits(sandbox, write):
    write("echo.py", ECHO)
    write("_bootstrap.py", "def active(): return False")
    runner.post("echo")
    assert sandbox.queue.delayed == 1


def test_a_killed_cursor_task_carries_on_with_any_cursor(sandbox, write):
    write(
        "walk.py",
        """
        # @task
        # @queue
        import os, runner

        class Walk(runner.CursorTask):
            def run_batch(self, cursor):
                steps = [None, *self.context.payload, None]
                if cursor is not None and steps.index(cursor) == self.context.attempt:
                    os.kill(os.getpid(), 9)
                print(steps.index(cursor))
                return steps[steps.index(cursor) + 1]
        """,
    )
    cursors = [" two\nlines ", {"id": 7}, "é" * 2000]
    runner.post("walk", cursors)
    [job] = sandbox.queue.jobs
    assert [run.stdout for run in job.runs] == ["0\n", "1\n", "2\n", "3\n"]
    assert [run.cursor for run in job.runs[:3]] == cursors
    result = sandbox.run("walk", cursors, cursor={"id": 7}, time_slice=0)
    assert (result.stdout, result.cursor, result.continues) == ("2\n", cursors[2], True)


def test_a_class_that_the_catalog_cannot_see_fails(sandbox, write):
    write("hidden.py", "# @task\nimport runner\nclass A(getattr(runner, 'Task')):\n def invoke(self, context): pass")
    result = sandbox.run("hidden")
    assert result.status == "failed"
    assert "A was never called" in result.error


def test_the_projects_database_is_left_alone(folder, write):
    write("scriptrunner.toml", f'project = "shop"\ndatabase = "postgresql:///shop?host={folder}"')
    write("echo.py", ECHO)
    with Sandbox(folder) as sandbox:
        runner.post("echo")
    assert sandbox.queue.completed == 1


def test_the_pytest_fixture(tmp_path, write):
    write("echo.py", ECHO)
    (tmp_path / "test_it.py").write_text(
        "def test_it(scriptrunner): assert scriptrunner.run('echo').stdout == '1 None\\n'"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "runner.testing.plugin"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 passed" in done.stdout
