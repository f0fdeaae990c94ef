import pytest

from runner.catalog.describe import describe
from runner.model.task import Catchup, Overlap

NIGHTLY = "#!/bin/sh\n# @task Backup\n# @schedule 0 3 * * *\n# @timeout 10m\necho hi\n"
NODE = "#!/usr/bin/env node\n"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", NIGHTLY),
        ("a.sh", "set -eu\nset -o pipefail\n\n## @TASK: 'Backup'\n#@Schedule:\t\"0 3 * * *\"\n#  @time_out = 10m\n"),
        ("a.sh", "# @task “Backup”\n# @cron ‘0 3 * * *’  # nightly\n# @time-out\xa010 minutes\n"),
        ("a.sh", "# Copyright the authors.\n#\n" * 300 + "# @author me\n" + NIGHTLY),
        ("a.sh", "# ---\n# Usage: run it\n# @task Backup\n# ---\n# @frequency 0 3 * * *\n# @timeout 10m"),
        ("a.py", '"""Saves it all.\n\n@task "Backup"\n@schedule 0 3 * * *\n@timeout 10m\n"""\nimport os\n'),
        ("a.py", "r'''@task Backup'''\n# @schedule 0 3 * * *\n# @timeout 10m\n"),
        ("a.py", '\ufeff#!/usr/bin/python3\r\n"""\r\n@task Backup\r\n@schedule 0 3 * * *\r\n@timeout 10m"""\r\n'),
        ("a.py", "# @task Backup\r# @schedule 0 3 * * *\r# @timeout 10m\rpass\r"),
        ("a", NODE + "// @task Backup\n/// @schedule 0 3 * * *\n/* @timeout 10m */\ngo()\n"),
        ("a", NODE + "/**\n * @task Backup\n * @schedule 0 3 * * *\n * @timeout 10m\n */\n"),
        ("a", "#!/usr/bin/php\n<?php\n/*\n@task Backup\n@schedule 0 3 * * *\n@timeout 10m\n*/\n"),
        ("a.lua", "#!/usr/bin/lua\n-- @task Backup\n-- @schedule 0 3 * * *\n-- @timeout 10m\n"),
        ("a.el", "#!/usr/bin/emacs --script\n;; @task Backup\n; @schedule 0 3 * * *\n;;; @timeout 10m\n"),
        ("a.cfm", "#!/usr/bin/box\n<!---\n@task Backup\n@schedule 0 3 * * *\n@timeout 10m --->\n"),
        ("a.js", "// @task Backup\n// @interpreter node\n// @schedule 0 3 * * *\n// @timeout 10m\n"),
        ("a.sh", "#!/bin/sh\n# ---\n# task: Backup\n# schedule: 0 3 * * *\n# timeout: 10m\n# ---\n"),
        ("a.sh", "# ---\n#\tTask:\t“Backup”\n#\tSchedule:\n#\t  - '0 3 * * *'\n# ---\n# @timeout 10m\n"),
        ("a.py", '"""Saves it.\n\n---\ntask: Backup\ncron: ["0 3 * * *"]\ntimeout: 10m\nauthor: me\n---\n"""\n'),
    ],
)
def test_each_spelling_has_one_meaning(folder, name, text):
    spec = folder.spec(text.encode(), name)
    assert (spec.title, spec.timing.schedules, spec.timeout) == ("Backup", ("0 3 * * *",), 600_000)


def test_a_bare_task_is_a_loop_with_the_defaults(folder, monkeypatch):
    spec = folder.spec('"""@task"""\n', "db/nightly/Café run.py")
    assert (spec.title, spec.group, spec.cwd, spec.is_loop) == ("Café run.py", "db/nightly", "", True)
    assert (spec.sleep_before, spec.sleep_after, spec.overlap, spec.catchup) == (0, 60_000, Overlap.SKIP, Catchup.ONCE)


def test_a_lucee_header_works_as_it_is(folder):
    spec = folder.spec(
        """
        #!/usr/bin/box
        <!---
        @task                        "Poll"
        @concurrentThreadCount       2
        @howLongToSleepBeforeTheCall 2000
        @howLongToSleepAfterTheCallWhenError 10000
        @howLongToWaitForTaskOnStop  5s
        @forceStop                   10000
        --->
        """,
        "poll.cfm",
    )
    assert (spec.workers, spec.sleep_before, spec.sleep_after, spec.sleep_after_error) == (2, 2000, 0, 10_000)
    assert (spec.stop_wait, spec.force_stop) == (5000, True)


@pytest.mark.parametrize(
    ("tags", "field", "value"),
    [
        (["@args --to 'New York' #ops"], "args", ("--to", "New York", "#ops")),
        (["@args --to “New York”"], "args", ("--to", "New York")),
        (["@env A=1 B='x y'", "@env A=2"], "env", (("A", "2"), ("B", "x y"))),
        (["@env DSN=host=db user=me"], "env", (("DSN", "host=db user=me"),)),
        (['@env A="a # b"'], "env", (("A", "a # b"),)),
        (["@secret A, B", "@secret C"], "secrets", ("A", "B", "C")),
        (["@notify mailto://h?to=a,b, json://h"], "notify", ("mailto://h?to=a,b", "json://h")),
        (['@interpreter "python3 -O"'], "interpreter", ("python3", "-O")),
        (["@memoryLimit 1.5G"], "memory_limit", 1610612736),
        (["@queue"], "queue", "default"),
        (["@host EACH"], "host", "each"),
        (["@timeout 0"], "timeout", None),
        (["@overlap Replace"], "overlap", Overlap.REPLACE),
        (["@enabled No"], "enabled", False),
        (["@description One.", "@description See #4."], "description", "One. See #4."),
    ],
)
def test_values(folder, tags, field, value):
    entry = folder.tagged(*tags)
    assert (getattr(entry.spec, field), entry.problems) == (value, ())


def test_timing(folder):
    tags = ["@every 5m", "@cron @daily", "@timezone asia/tokyo", "@from 2100-01-01", "@until 2100-01-01"]
    timing = folder.tagged(*tags).spec.timing
    assert (timing.schedules, timing.timezone) == (("every 5m", "@daily"), "Asia/Tokyo")
    assert (timing.first, timing.last) == (4102412400000, 4102498799999)


def test_a_step_does_not_close_a_block_comment(folder):
    spec = folder.spec(NODE + "/* @task\n * @schedule 0 */5 * * *\n * @nice 3\n */\n", "a")
    assert (spec.timing.schedules, spec.nice) == (("0 */5 * * *",), 3)


def test_paths_start_at_the_script(folder):
    spec = folder.spec("# @task\n# @cwd .\n# @envFile ../x.env\n# @interpreter bin/sh -e\n", "db/a.sh")
    assert (spec.cwd, spec.env_files) == (f"{folder.path}/db", (f"{folder.path}/x.env",))
    assert spec.interpreter == (f"{folder.path}/db/bin/sh", "-e")


@pytest.mark.parametrize(
    ("tag", "message", "fatal"),
    [
        ("@shedule daily", "unknown tag @shedule; did you mean @schedule?", False),
        ("@corn 0 3 * * *", "did you mean @schedule?", False),
        ("@daily", "did you mean @schedule?", False),
        ("@enabeld false", "did you mean @enabled?", True),
        ("@disabled", "did you mean @enabled?", True),
        ("@uesr root", "did you mean @user?", True),
        ("@enabled flase", "neither true nor false", True),
        ("@until soon", "not a date", True),
        ("@user no-such-user", "no user no-such-user", True),
        ("@frobnicate", "unknown tag @frobnicate", False),
        ("@timeout 30", "needs a unit", False),
        ("@workers 1001", "from 1 to 1000", False),
        ("@schedule", "needs a value", False),
        ("@schedule 0 0 30 2 *", "0 0 30 2 *", False),
        ("@memoryLimit 500", "needs a unit", False),
        ("@args 'open", "no closing quotation", False),
        ("@allow x", "is for listeners", False),
        ("@task Other", "already set on line 1", False),
        ("@group x @schedule daily", "a line of its own", False),
        ("@group a\x1b[2Jb", "control character", False),
        ("schedule: daily", "would run as a loop", False),
        ("@ schedule daily", "would run as a loop", False),
        ("# @schedule daily", "would run as a loop", False),
        ("@schedule(daily)", "would run as a loop", False),
        ("0 3 * * *", "would run as a loop", False),
    ],
)
def test_a_mistake_is_a_problem_with_its_line(folder, tag, message, fatal):
    entry = folder.tagged(tag)
    [problem] = entry.problems
    assert (problem.file, problem.line, entry.fatal) == ("tasks/job.sh", 2, fatal)
    assert message in problem.message


@pytest.mark.parametrize("trigger", ["@schedule daily", "@queue mail", "@schedule manual", "@listener"])
def test_an_unknown_tag_is_a_problem_on_every_kind_of_task(folder, trigger):
    assert "unknown tag @maxRuntime" in folder.tagged(trigger, "@maxRuntime 5m").problems[0].message
    assert "tag @rateLimit" in folder.tagged(trigger, "---", "nice: 1", "rateLimit: 9", "---").problems[0].message
    assert "did you mean @timeout?" in folder.tagged(trigger, "@timout 1h").problems[0].message
    assert folder.tagged(trigger, "@author me", "@exitcode 1 if it fails", "@cache", "def example():").problems == ()


def test_turning_a_task_off_holds_despite_another_mistake(folder):
    assert folder.tagged("@enabled false", "@timeout x").fatal


def test_no_message_repeats_a_secret(folder):
    entry = folder.tagged("@secret KEY=hunter2", "@notify hunter2", "@env hunter2", "@ping hunter2")
    assert len(entry.problems) == 4
    assert "hunter2" not in str(entry.problems)


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.sh", "# @task\ncd /\n# @schedule daily\n", 3),
        ("a.sh", "# @task\ncd /  # @schedule daily\n", 2),
        ("a.py", '# @task\nimport os\n"""\n@schedule daily\n"""\n', 4),
        ("a.py", "import os\n# @task\n# @schedule daily\n", 2),
        ("a", NODE + "// @task\ngo()\n/* @schedule daily */\n", 4),
    ],
)
def test_a_tag_below_the_header_is_a_problem(folder, name, text, line):
    problem = folder.entry(text, name).problems[0]
    assert (problem.line, "below the header" in problem.message) == (line, True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.sh", "# @task\ncat > b.sh <<'END'\n# @task\n# @schedule daily\nEND\nmail me@host\n"),
        ("a.py", '# @task\nimport os\nT = """\n# @schedule daily\n"""\n@task\ndef f(): ...\n# @timeout(3)\n'),
        ("a.py", '"""No @schedule, so it loops.\n\n@task\n@param x\n"""\nx = 1\n# @task\n# def old(): ...\n'),
        ("a", "#!/usr/bin/perl\n# @task\nuse strict;\n@enabled = (1);\n@schedule = ();\n"),
        ("a.py", '"""Reads 64 * 1024 * 1024 bytes.\n@task\n"""\n'),
        ("a", NODE + "// @task\ngo()\n/**\n * @description Goes.\n */\n"),
    ],
)
def test_what_only_looks_like_a_tag_is_left_alone(folder, name, text):
    assert folder.spec(text, name).is_loop


@pytest.mark.parametrize(
    "text",
    [
        "@task\ndef f(): ...\n",
        "# Uses @task from invoke.\n",
        '"""This module has the\n@task decorator.\n"""\n',
        '"""Use it so:\n\n    @task\n    def f(): ...\n"""\n',
        "# @task(retries=3)\n# def f(): ...\n",
        "# ------\n# Task: tidy up\n# ------\n",
    ],
)
def test_a_mention_of_task_makes_no_task(folder, text):
    folder.write("a.py", text)
    assert folder.ignored() == {"a.py": "no @task in its header"}


def test_a_forgotten_or_misspelt_task_tag_is_pointed_out(folder):
    folder.write("a.sh", "# @schedule daily\n")
    folder.write("b.sh", "# @taks\n# @schedule daily\n")
    folder.write("c.sh", "# @timeout 5m\n")
    assert "c.sh:1: its header has @timeout but no @task" in str(folder.scan().warnings[0])
    forgotten, misspelt = folder.problems()
    assert forgotten.startswith("tasks/a.sh:1: its header has @schedule but no @task")
    assert misspelt == "tasks/b.sh:1: unknown tag @taks; did you mean @task?"


@pytest.mark.parametrize(
    ("lines", "line", "message"),
    [
        (["schedule: */5 * * * *"], 3, "in quotes"),
        (["schedule: @daily"], 3, "in quotes"),
        (["args: &a [x]", "preload: *a"], 4, "aliases"),
        (["args: " + "[" * 5000], 3, "quotes"),
        (["timeout: 1m", "timeout: 2m"], 4, "already set on line 3"),
        (["shedule: daily"], 3, "did you mean @schedule?"),
        (["timeout: [1m]"], 3, "no list"),
        (["schedule: []"], 3, "empty"),
        (["schedule:daily"], 3, "key: value"),
    ],
)
def test_a_mistake_in_frontmatter(folder, lines, line, message):
    [problem] = folder.entry("".join(f"# {text}\n" for text in ["---", "task: x", *lines, "---"])).problems
    assert (problem.line, message in problem.message) == (line, True), problem


def test_a_comment_between_rulers_is_no_frontmatter(folder):
    assert folder.spec("# @task\n# ---\n# Args: none\n# User: whoever runs it\n# ---\n").args == ()


def test_frontmatter_must_be_closed(folder):
    assert "no end" in folder.entry("# ---\n# task: x\n# schedule: daily\n").problems[0].message


def test_frontmatter_values_stay_text(folder):
    spec = folder.spec("# ---\n# task: no\n# args: [12:30, a b]\n# env:\n#   MODE: 0755\n# ---\n")
    assert (spec.title, spec.args, spec.env) == ("no", ("12:30", "a b"), (("MODE", "0755"),))


def test_a_listener(folder):
    spec = folder.spec("# @listener Audit\n# @allow db/*, Back up*\n# @deny x\n")
    assert (spec.listener, spec.title, spec.allow, spec.deny) == (True, "Audit", ("db/*", "Back up*"), ("x",))
    assert "started by events" in folder.entry("# @listener\n# @schedule daily\n").problems[0].message


def test_warnings(folder):
    folder.tagged("@schedule once 2001-01-01 09:00", "@sleepAfter 1s")
    assert [(warning.line, warning.message[-12:]) for warning in folder.scan().warnings] == [
        (2, "no time left"),
        (3, "e; remove it"),
    ]


def test_describe_masks_secrets(folder):
    entry = folder.tagged(
        "@secret PIN",
        "@env PIN=hunter2",
        "@env API_TOKEN=hunter3",
        "@env DB=postgresql://me:hunter4@db/x",
        "@env REPO=https://hunter9@example.org/a.git",
        "@env ALARM=https://example.org/services/hunter0123456789abcdef",
        "@args --pin=hunter2 --password hunter10 --api-key=hunter11",
        "@notify slack://hunter5/b mailtos://me:hunter6@mail.example.org json://h?u=a@hunter7",
        "@ping https://example.org/hunter8",
    )
    rows = describe(entry.spec)
    assert "hunter" not in str(rows)
    assert {("env", "DB=postgresql://***@db/x"), ("ping", "https://example.org/***")} < set(rows)
    assert ("sleepAfter", "1m") in rows
    assert "overlap" not in dict(rows)


def test_a_dependency_block_that_is_not_closed_is_a_problem(folder):
    (problem,) = folder.entry(
        '# @task\n# @schedule daily\n# /// script\n# dependencies = ["a"]\nimport a\n', "a.py"
    ).problems
    assert (problem.line, "not closed" in problem.message) == (3, True)


@pytest.mark.parametrize(
    "line", ["@timeout(5m)", "@ timeout 5m", "- @timeout 5m", "＠timeout 5m", "\u200b@timeout 5m", "@maxRuntime(5m)"]
)
def test_a_tag_in_a_form_that_is_not_read_is_a_problem(folder, line):
    assert [problem.line for problem in folder.tagged("@schedule daily", line).problems] == [3]


@pytest.mark.parametrize(
    "lines",
    [
        ["@(#) job.sh 1.0"],
        ["@app.task(bind=True)"],
        ["Example:", "@retry(3)", "def f():"],
        ["- @schedule is for the nights"],
    ],
)
def test_prose_with_an_at_sign_is_no_problem(folder, lines):
    assert folder.tagged("@schedule daily", *lines).problems == ()


@pytest.mark.parametrize("line", ["@max.runtime 5m", "- @maxRuntime 5m", "* @max-runtime: 5m"])
def test_an_unknown_tag_with_a_dot_or_after_a_bullet_is_a_problem(folder, line):
    [problem] = folder.tagged("@schedule daily", line).problems
    assert (problem.line, problem.message.startswith("unknown tag @max")) == (3, True)


@pytest.mark.parametrize("line", ["- @ops gets the report", "- @author me", "@app.route is not used"])
def test_a_sentence_that_starts_with_an_at_sign_is_no_problem(folder, line):
    assert folder.tagged("@schedule daily", line).problems == ()
