"""Inputs, results, and the commands that start a task by hand."""

import json
import os
import pwd
import signal

import pytest

PURGE = "@input customer:int @input mode:dry|real=dry"
USER = pwd.getpwuid(os.getuid()).pw_name
AT_GATE = 'echo in >>"$OUT/log"; until [ -e "$OUT/gate" ]; do sleep 0.02; done; echo out >>"$OUT/log"'


def class_task(project, tags, body):
    body = f"import os, runner\nclass Job(runner.Task):\n    def invoke(self, context):\n        {body}"
    project.python("job.py", tags, body)


def test_a_run_gets_and_records_what_it_was_given_and_a_rerun_gets_the_same(either):
    either.shell(
        "a.sh",
        "@input n:int=1 @input note @args first @timezone Europe/Zurich",
        """printf '[%s]' "$INPUT_N" "$INPUT_NOTE" "${INPUT_OTHER-unset}" "$TASK_SCHEDULED_FOR" "$@"
        echo "result.job=$TASK_JOB_ID" >>"$TASK_REPORT" """,
    )
    note, args = "$(touch x) 'é'\n=", ["--here", "--", "a b", "n=2"]
    shown = f"[1][{note}][unset][2020-03-01T00:00:00.000+01:00][first][--here][--][a b][n=2]"
    given = ("a", f"note={note}", "--payload", '{"other": 1}', "--as-of", "2020-03-01", "--", *args)
    assert either.cli("run", *given).stdout == shown
    assert either.cli("rerun", 1, env=either.env | {"SUDO_USER": "admin"}).stdout == shown
    same = {"payload": {"other": 1, "note": note}, "args": args}
    first, second = either.runs()
    assert first == first | same | {"job": 1, "result": {"job": "1"}, "started_by": USER}
    assert second == second | same | {"job": 2, "result": {"job": "2"}, "started_by": "admin"}


@pytest.mark.parametrize("command", ["run", "post"])
def test_wrong_inputs_are_refused_before_a_job_exists(project, command):
    project.shell("purge.sh", PURGE)
    project.cli("tick")
    for words, message in [
        ((), "the input customer is missing"),
        (("customer=1", "mode=wet"), "must be one of dry, real"),
        (("custmer=1",), "did you mean customer?"),
        (("customer=1", "customer=2"), "given twice"),
        (("42",), "is not NAME=VALUE"),
        (("--payload", "[42]"), "must be an object"),
    ]:
        assert message in project.cli(command, "purge", *words, code=2).stderr
    project.cli("tick")
    assert project.runs() == project.json("jobs") == []


def test_check_finds_a_schedule_that_cannot_give_an_input(project):
    project.shell("bad.sh", "@schedule daily @input a=1 @input b")
    project.shell("twice.sh", "@input a-b @input A_B")
    project.shell("good.sh", "@schedule manual @input b", "true\n# @input describes a function\nf() { :; }")
    project.write("crontab", "# @input a file of orders\n0 3 * * * true\n")
    found = project.json("check", code=1)
    assert [(problem["file"], problem["line"]) for problem in found["problems"]] == [
        ("tasks/bad.sh", 5),
        ("tasks/twice.sh", 4),
    ]
    assert [len(task["inputs"]) for task in found["tasks"]] == [0, 1]


def test_each_job_of_a_batch_has_its_own_inputs_ids_and_result(either):
    ids = "context.job_id, int(os.environ['TASK_JOB_ID']), context.pipeline_id"
    class_task(either, "@queue @retries 0", f"return [context.inputs, os.environ['INPUT_N'], {ids}]")
    either.cli("tick")
    payloads = [{"n": "bad" if n % 100 == 50 else n} for n in range(600)]
    either.cli("post", "job", "--stdin", input="\n".join(map(json.dumps, payloads)))
    script = either.tasks / "job.py"
    either.write("job.py", script.read_text().replace("# @queue", "# @input n:int"))
    either.cli("tick", code=1)
    runs = either.runs()
    assert len(runs) == 600
    for run in runs:
        if (n := run["payload"]["n"]) == "bad":
            assert (run["status"], run["reason"]) == ("failed", 'job.py: the input n must be a whole number, not "bad"')
        else:
            assert run["result"] == [{"n": n}, str(n), run["job"], run["job"], run["pipeline"]]


def test_secret_inputs_are_masked_in_output_and_listings_but_reach_a_rerun(project):
    body = "print(*context.inputs.values(), len(context.inputs['token'])); return {'echo': context.inputs['token']}"
    class_task(project, "@input token @input pin:int @secret INPUT_PIN", body)
    project.cli("tick")
    payloads = [json.dumps({"token": f'hunter"{n:04}', "pin": 987_000 + n}) for n in range(60)]
    project.cli("post", "job", "--stdin", input="\n".join(payloads))
    project.cli("tick")
    runs = project.runs()
    assert {json.dumps([run["payload"], run["result"]]) for run in runs} == {
        '[{"token": "***", "pin": "***"}, {"echo": "***"}]'
    }
    assert {project.cli("logs", run["id"]).stdout for run in runs[9::10]} == {"*** *** 11\n"}
    assert project.cli("rerun", runs[-1]["id"]).stdout == "*** *** 11\n"
    project.cli("run", "job", "token=hunter2", "pin=1", "--", "--password", "hunter2", "--api-key=hunter2 x", "-v")
    assert project.runs()[-1]["args"] == ["--password", "***", "--api-key=***", "-v"]


def test_a_payloads_secrets_are_masked_in_output_errors_and_results_though_they_are_no_inputs(project):
    body = "key = context.payload['login']['api-key']; print(key, len(key)); assert key[-2:] != '59', key; return key"
    class_task(project, "@queue @retries 0", body)
    project.cli("tick")
    payloads = [json.dumps({"login": {"api-key": f"sesame-{n:04}" if n % 5 == 4 else "short"}}) for n in range(60)]
    project.cli("post", "job", "--stdin", input="\n".join(payloads))
    project.cli("tick", code=1)
    lines = [hit["line"] for hit in project.json("logs", "--grep", " ") if hit["stream"] == "stdout"]
    assert lines[::-1] == (["short 5"] * 4 + ["*** 11"]) * 12
    runs = project.runs()
    assert "sesame" not in json.dumps(runs) and runs[-1]["reason"] == "AssertionError: ***"


def test_report_lines_give_the_result(project):
    project.shell("a.sh", "@schedule manual", 'cat "$OUT/report" >"$TASK_REPORT"')
    for report, result, reason in [
        (b"result.a=1\r\n Result.B = x=y\nresult.a=2", {"a": "2", "B": " x=y"}, None),
        (b'result.gone=1\nresult={"n": 1}\nresult.f=caf\xe9\nresults=3\n', {"n": 1, "f": "caf\udce9"}, None),
        (b"result=[1]\n" + b"progress=1\n" * 500_000, [1], None),
        (b"result=done\n", None, "its result is not valid JSON"),
        (b"result=NaN\n", None, "its result is not valid JSON"),
        (b"result=[]\nresult.a=1\n", None, "not an object"),
        (b"result=" + b"[" * 201 + b"]" * 201, None, "nested more than 200 deep"),
        (b"result.a=" + b"x" * 5_000_000, None, "larger than 1 MB"),
    ]:
        (project.out / "report").write_bytes(report)
        done = project.cli("run", "a", code=1 if reason else 0)
        assert (reason or "") in done.stderr and project.runs()[-1]["result"] == result


def test_what_python_returns_is_the_result(project):
    project.write("lib.py", "async def f(context):\n    return eval(context.inputs['code'])")
    project.write("scriptrunner.toml", '[tasks.call]\ncall = "lib:f"\ninput = ["code"]')
    class_task(project, "@input code", "return eval(context.inputs['code'])")
    for task in ("call", "job"):
        for code, result in [("{'a': (0, 'é')}", {"a": [0, "é"]}), ("False", False), ("object()", None)]:
            project.cli("run", task, f"code={code}")
            assert project.runs()[-1]["result"] == result
        for code in ("'x' * 3_000_000", "__import__('json').loads('[' * 201 + ']' * 201)"):
            assert "not kept as the result" in project.cli("run", task, f"code={code}").stderr
            assert project.runs()[-1]["result"] is None


def test_the_last_attempt_knows_that_it_is(project):
    project.shell("a.sh", "@queue @retries 2 @retryDelay 0", 'echo "$TASK_LAST_ATTEMPT" >>"$OUT/log"; exit 1')
    project.cli("run", "a", code=1)
    project.cli("post", "a")
    project.cli("tick", code=1)
    assert project.lines("log") == ["true", "false", "false", "true"]


def test_a_step_gets_the_first_tasks_defaults_and_shows_none_of_its_secrets(project):
    project.write("first/.env", "DB_PASSWORD=hunter2hunter2")
    tags = "@input n:int=3 @input since:date= @input pin @secret pin"
    project.shell("first/a.sh", tags, 'echo "result.note=x $DB_PASSWORD" >>"$TASK_REPORT"')
    project.shell("b.sh", "@after first/a @input n:int")
    project.cli("run", "first/a", "pin=1234")
    project.cli("tick")
    assert [run["payload"] for run in project.runs("b", "succeeded")] == [{"pin": "***", "n": 3, "note": "x ***"}]
    heading, step, _ = (line.split()[:3] for line in project.cli("runs").stdout.splitlines())
    assert (heading, step) == (["RUN", "TASK", "PIPELINE"], ["2", "b.sh", "1"])


def test_an_input_that_is_set_as_a_variable_is_not_ignored_in_silence(project):
    project.shell("purge.sh", PURGE, 'echo "$INPUT_MODE"')
    done = project.cli("run", "purge", "customer=1", env=project.env | {"INPUT_MODE": "real"})
    assert done.stdout == "dry\n" and "write mode=VALUE" in done.stderr


def test_arguments_of_a_command_stay_text(project):
    project.write("scriptrunner.toml", "[tasks.a]\ncommand = \"printf '[%s]'\"\nschedule = 'manual'")
    assert project.cli("run", "--", "a", "--", "; echo $HOME", "").stdout == "[; echo $HOME][]"


def test_here_has_the_callers_variables_and_input_and_waits_for_a_lock(either):
    either.shell("holder.sh", "@queue @lock db", AT_GATE)
    either.python("ask.py", "@schedule manual @lock db", "import os, sys\nprint(os.getenv('MINE'), sys.stdin.read())")
    either.watch()
    either.cli("post", "holder")
    either.await_lines("log")
    mine = either.env | {"MINE": "yes"}
    waiting = either.start("run", "ask", "--here", env=mine)
    waiting.logged("waits for the lock db")
    (either.out / "gate").touch()
    assert waiting.wait() == 0 and waiting.log.endswith("yes \n")
    done = either.cli("run", "ask", "--here", env=mine, input="typed")
    assert (done.stdout, done.stderr) == ("yes typed\n", "")
    done = either.cli("run", "ask", env=mine, input="typed")
    assert done.stdout == "None \n" and "does not see this shell's variables" in done.stderr
    assert either.cli("run", "holder", env=mine).stderr == ""
    assert [run["status"] for run in either.runs("ask")] == ["succeeded"] * 3


def test_a_skipped_or_interrupted_run_can_be_repeated(project):
    project.shell("a.sh", "@input n", f'{AT_GATE}; echo "$INPUT_N$TASK_SCHEDULED_FOR"')
    first = project.start("run", "a", "n=1")
    project.await_lines("log")
    assert "was skipped" in project.cli("run", "a", "n=2", code=1).stderr
    first.signal(signal.SIGINT)
    assert first.wait() != 0
    (project.out / "gate").touch()
    assert [project.cli("rerun", run).stdout for run in (1, 2)] == ["1\n", "2\n"]


@pytest.mark.parametrize("watched", [False, True])
def test_backfill_runs_each_time_in_order_and_goes_on_after_a_failure(either, watched):
    tags = "@schedule 30 2 * * * @timezone Europe/Zurich @input tag=none"
    either.shell("a.sh", tags, 'echo "$TASK_SCHEDULED_FOR"; [ "$INPUT_TAG$TASK_RUN_ID" != x2 ]')
    either.watch() if watched else either.cli("tick")
    either.cli("pause", "a")
    span = ("backfill", "a", "--from", "2020-03-28", "--until", "2020-03-30")
    times = "2020-03-28T02:30:00.000+01:00\n2020-03-29T03:00:00.000+02:00\n2020-03-30T02:30:00.000+02:00\n"
    assert either.cli(*span, "--dry-run").stdout == times and either.runs() == []
    done = either.cli(*span, "tag=x", code=1)
    assert done.stdout == times and done.stderr.endswith("2 of 3 jobs succeeded\n")
    assert "more than 1,000" in either.cli("backfill", "a", "--from", "2020-01-01", code=2).stderr
    assert "in the future" in either.cli("backfill", "a", "--from", "2999-01-01", code=2).stderr
    assert (
        either.cli("backfill", "a", "--from", "yesterday", "--until", "yesterday", "--dry-run").stdout.count("T") == 1
    )


@pytest.mark.parametrize("how", ["interrupt", "stop"])
def test_a_backfill_that_is_ended_leaves_no_job_behind(project, how):
    project.shell("a.sh", "@schedule daily", AT_GATE)
    command = project.start("backfill", "a", "--from", "2020-01-01", "--until", "2020-01-09")
    project.await_lines("log")
    command.signal(signal.SIGINT) if how == "interrupt" else project.cli("stop", "a")
    assert command.wait() == 1
    (project.out / "gate").touch()
    project.cli("tick")
    assert [run["status"] for run in project.runs()] == ["stopped"]


def test_a_time_that_comes_during_a_backfill_waits_and_is_not_skipped(project):
    project.shell("a.sh", "@every 1s", AT_GATE)
    command = project.start("backfill", "a", "--from", "2020-01-01 00:00:00", "--until", "2020-01-01 00:00:00")
    project.await_lines("log")
    project.watch()
    (skipped,) = project.await_runs("a", "skipped")
    assert "an earlier run was still waiting" in skipped["reason"]
    (project.out / "gate").touch()
    assert command.wait() == 0


def test_a_rerun_goes_to_the_host_of_its_run(postgres, project, tmp_path):
    with type(project)(tmp_path / "other") as other:
        for host, name in ((project, "a"), (other, "b")):
            host.env |= {"SCRIPTRUNNER_DATABASE": postgres.url, "SCRIPTRUNNER_PROJECT": f"rerun{os.getpid()}"}
            host.env |= {"SCRIPTRUNNER_HOST": name, "WHERE": name}
            host.shell("a.sh", "@schedule manual @host each", 'echo "$WHERE"')
        other.watch()
        assert other.cli("run", "a").stdout == project.cli("rerun", 1).stdout == "b\n"
