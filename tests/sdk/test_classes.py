import dataclasses
import json
import os
import subprocess
import sys
import textwrap
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runner
from runner.sdk.class_loader import ClassError, build
from runner.sdk.context import read_cursor, write_cursor


def built(source, **provided):
    """The serving function of a script, and the list that the script knows as `seen`."""
    namespace = {"__name__": "script", "runner": runner, "seen": []}
    exec(textwrap.dedent(source), namespace)
    return build(namespace, provided), namespace["seen"]


def test_context_reads_the_variables():
    context = runner.Context(
        {
            "TASK_ITERATIONS": "3",
            "TASK_RUN_ID": "12",
            "TASK_LAST_EXECUTION_TIME": "0",
            "TASK_LAST_EXECUTION_DATE": "2027-03-01T09:00:00.250Z",
            "TASK_LAST_ERROR_JSON": '{"exit_code": 2}',
            "TASK_SCHEDULED_FOR": "",
        },
        '{"user": 7}',
    )
    assert (context.iterations, context.errors, context.attempt, context.run_id) == (3, 0, 1, 12)
    assert context.last_execution_time == 0
    assert context.last_execution_date == datetime(2027, 3, 1, 9, 0, 0, 250_000, UTC)
    assert context.last_error_json == {"exit_code": 2}
    assert (context.scheduled_for, context.last_error, context.cursor) == (None, None, None)
    assert context.payload == {"user": 7}
    assert context.payload is context.payload


def test_a_plain_script_has_a_context_too(tmp_path, monkeypatch):
    (tmp_path / "payload").write_text('"é"', encoding="utf-8")
    monkeypatch.setenv("TASK_PAYLOAD_FILE", str(tmp_path / "payload"))
    monkeypatch.setenv("TASK_REPORT", str(tmp_path / "report"))
    assert runner.Context().payload == "é"
    for percent in (0, 40, 100 / 3, 100.0000001):
        runner.Context().progress(percent)
    assert (tmp_path / "report").read_text() == "progress=0\nprogress=40\nprogress=33.33\nprogress=100\n"


def test_the_most_derived_class_is_built_once_with_what_is_provided():
    serve, seen = built(
        """
        from typing import ClassVar
        from runner import CursorTask

        class Base(runner.Task):
            start: "NotDefined"

        class Counter(Base):
            step: int = 1
            unit: str = "apples"
            count: int
            shared: ClassVar[int]

            def __init__(self):
                self.count = self.start

            def invoke(self, context):
                self.count += self.step
                seen.append((self.count, self.unit, context.payload, hasattr(self, "unasked")))

        Alias = Counter
        """,
        start=10,
        step=5,
        unasked=1,
    )
    serve({}, "1")
    serve({}, None)
    assert seen == [(15, "apples", 1, False), (20, "apples", None, False)]


def test_a_dataclass_is_given_its_fields():
    body = {"__annotations__": {"start": int, "step": int}, "step": 1, "invoke": lambda self, _: seen.append(self)}
    seen, cls = [], dataclasses.dataclass(type("Counter", (runner.Task,), body))
    build({"__name__": cls.__module__, "Counter": cls}, {"start": 3, "step": 2})({}, None)
    assert seen == [cls(3, 2)]


INVOKE = "\n def invoke(self, context): pass\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("from runner import Task", "defines no subclass"),
        (f"class A(runner.Task):{INVOKE}class B(runner.Task):{INVOKE}", "defines A and B"),
        ("class A(runner.Task):\n def run(self): pass", r"define invoke\(self, context\)"),
        ("class A(runner.CursorTask): pass", r"define run_batch\(self, cursor\)"),
        ("class A(runner.Listener):\n def on_end(self, event): pass", "on_execution_end"),
        (f"class A(runner.Task):\n db: int{INVOKE}", "A.db has no value.* gave database"),
        (f"class A(runner.Task):\n db: int\n def __init__(self): self.db{INVOKE}", "A.db has no value"),
    ],
)
def test_an_unusable_class_is_explained(source, message):
    with pytest.raises(ClassError, match=message):
        built(source, database=1)


def test_async_runs_share_one_loop_and_can_fail():
    serve, seen = built("""
        import asyncio

        class A(runner.Task):
            async def invoke(self, context):
                await asyncio.sleep(0)
                seen.append(asyncio.get_running_loop())
                1 / context.payload
        """)
    serve({}, "1")
    with pytest.raises(ZeroDivisionError):
        serve({}, "0")
    assert seen[0] is seen[1]


def test_a_generator_is_no_success():
    serve, _ = built("class A(runner.Task):\n def invoke(self, context): yield")
    with pytest.raises(TypeError, match="none of it ran"):
        serve({}, None)


def test_a_listener_gets_each_event():
    serve, seen = built("""
        class A(runner.Listener):
            def on_execution_end(self, event):
                seen.append((event.task, event.title, event.error, event.context.errors))

            async def on_error(self, event):
                seen.append(event.error)
        """)
    variables = {"TASK_NAME": "a.py", "TASK_TITLE": "Ay", "TASK_LAST_ERROR": "boom", "TASK_ERRORS": "1"}
    for kind in ("start", "error", "end"):
        serve({**variables, "TASK_EVENT": kind}, None)
    assert seen == ["boom", ("a.py", "Ay", None, 1)]
    with pytest.raises(ClassError, match="needs @listener"):
        serve(variables, None)


WALK = """
    class A(runner.CursorTask):
        def run_batch(self, cursor):
            seen.append(cursor)
            return dict(self.context.payload).get(cursor)
    """
STEPS = json.dumps([[None, 0], [0, ""], ["", "page 2"]])


def test_a_cursor_task_saves_each_cursor(tmp_path):
    serve, seen = built(WALK)
    serve({"TASK_REPORT": str(tmp_path / "report"), "TASK_TIME_SLICE": "600000"}, STEPS)
    assert seen == [None, 0, "", "page 2"]
    assert (tmp_path / "report").read_text() == 'cursor=json:0\ncursor=json:""\ncursor=page 2\n'


def test_a_cursor_task_resumes_and_yields_its_place(tmp_path):
    serve, seen = built(WALK)
    serve({"TASK_REPORT": str(tmp_path / "report"), "TASK_TIME_SLICE": "0", "TASK_CURSOR": 'json:""'}, STEPS)
    assert seen == [""]
    assert (tmp_path / "report").read_text() == "cursor=page 2\ncontinue=true\n"


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.characters()) | st.text(" \n\r\0a\ud800").map("json:".__add__) | st.lists(st.integers(), max_size=9))
def test_any_cursor_comes_back_from_one_clean_line(cursor):
    text = write_cursor(cursor)
    assert text.isprintable() and text == text.strip() != ""
    assert read_cursor(text) == cursor


@pytest.mark.parametrize(("cursor", "cause"), [(b"x", "bytes is not JSON"), (["x" * 5000], "over 4,000 bytes")])
def test_a_cursor_that_cannot_be_saved_is_refused(cursor, cause):
    with pytest.raises(ValueError, match=cause):
        write_cursor(cursor)


@pytest.mark.parametrize(
    ("ending", "run_id", "code", "last_line"),
    [
        ("", "", 1, "start it with `scriptrunner run job.py`"),
        ("", "7", 1, "`class A(runner.Task):`"),
        ("1 / 0", "7", 1, "division by zero"),
        ("A().invoke(runner.Context())", "", 0, ""),
    ],
)
def test_a_class_that_nothing_calls_is_no_success(tmp_path, ending, run_id, code, last_line):
    (tmp_path / "job.py").write_text(f"import runner\nclass A(runner.Task):{INVOKE}{ending}")
    env = {**os.environ, "TASK_RUN_ID": run_id}
    done = subprocess.run([sys.executable, "job.py"], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == code
    assert done.stderr.strip().endswith(last_line)


def test_importing_loads_nothing_heavy():
    code = "import sys; old = {*sys.modules}; import runner; %s; print(*{*sys.modules} - old)"

    def loaded(use):
        return set(subprocess.check_output([sys.executable, "-c", code % use], text=True).split())

    assert loaded("pass") == {"runner"}
    assert not loaded("runner.Task, runner.Context") & {"typing", "json", "datetime", "asyncio", "runner.model"}
    assert all(getattr(runner, name).__name__ == name for name in runner.__all__)
