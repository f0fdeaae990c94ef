"""What becomes of a job, as an application sees it: `runner.job`, `wait`, and runs that decide their own retries."""

import json
import subprocess
import sys
import textwrap

from tests.other_user import shared_project

CALLS = """
import runner
def charge(order, amount=1): return {"order": order, "amount": amount}
def decline(): raise runner.Fail("card declined")
"""
TABLES = """
[tasks.charge]
call = "shop:charge"
queue = "default"
[tasks.decline]
call = "shop:decline"
queue = "default"
"""
BY_PAYLOAD = """
    if kind == "fail": raise runner.Fail("declined")
    if kind == "later": raise runner.Retry("busy", after="90s")
    if kind == "twice" and runner.Context().attempt == 1: raise runner.Retry(after=0)
"""


def application(project, code):
    """Run the code in a process of its own, and give what it prints as JSON."""
    code = "import json, runner, time\n" + textwrap.dedent(code)
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=project.root, env=project.env, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "null")


def test_runs_decide_their_own_retries(project):
    body = textwrap.dedent(BY_PAYLOAD)
    for name, tags in (("warm.py", "@queue"), ("cold.py", "@queue @warm false")):
        project.python(name, tags, f"import runner\nkind = runner.Context().payload\n{body}")
    method = textwrap.indent(f"kind = context.payload\n{body}", " " * 8)
    project.python(
        "kept.py", "@queue", f"import runner\nclass T(runner.Task):\n    def invoke(self, context):\n{method}"
    )
    project.shell("wrapped.sh", "@queue", f'{sys.executable} "{project.tasks}/warm.py"')
    project.shell("line.sh", "@queue", 'echo "retry=$(tr -d \\" <"$TASK_PAYLOAD_FILE")" >>"$TASK_REPORT"; exit 3')
    project.shell("first.sh", "@queue")
    project.shell("step.sh", "@after first @retries 5", 'echo retry=false >>"$TASK_REPORT"; exit 1')
    project.shell("rescue.sh", "@afterFailure step")
    project.watch()
    seen = application(
        project,
        """
        posts = [(task, kind) for task in ("warm", "cold", "kept", "wrapped") for kind in ("fail", "later", "twice")]
        posts += [("line", "false"), ("line", "90s"), ("line", "90"), ("first", "")]
        jobs = {f"{task} {kind}": runner.post(task, kind) for task, kind in posts}
        def settled(job):
            while (found := job.snapshot()).state in ("ready", "running"):
                time.sleep(0.02)
            delay = found.state == "delayed" and (found.run_at - found.attempts[-1].ended_at).total_seconds()
            return found.state, found.attempt, delay, found.error
        print(json.dumps({name: settled(job) for name, job in jobs.items()}))
        """,
    )
    for task in ("warm", "cold", "kept", "wrapped"):
        code = " (exit code 1)" * (task == "wrapped")
        assert seen[f"{task} fail"] == ["failed", 1, False, f"runner.Fail: declined{code}"]
        assert seen[f"{task} later"] == ["delayed", 2, 90, f"runner.Retry: busy{code}"]
        assert seen[f"{task} twice"] == ["succeeded", 2, False, None]
    assert seen["line false"] == ["failed", 1, False, "exit code 3"]
    assert seen["line 90s"] == ["delayed", 2, 90, "exit code 3"]
    assert seen["line 90"][:3] == ["delayed", 2, 10]
    assert "its retry= line takes false or a duration, and was ignored: '90' needs a unit" in seen["line 90"][3]
    project.await_runs("rescue", "succeeded")
    assert len(project.runs("step")) == 1


def test_an_application_reads_and_awaits_its_jobs(either):
    either.write("shop.py", CALLS)
    either.write("scriptrunner.toml", TABLES)
    either.watch()
    application(
        either,
        """
        import os, pickle, subprocess, pytest
        from concurrent.futures import ThreadPoolExecutor

        job = runner.post("charge", {"order": 7})
        id, task, duplicate = job
        assert job.wait(30) is job
        for one in (job, runner.job(id), runner.job(str(id)), pickle.loads(pickle.dumps(job))):
            assert (one.state, one.attempt, one.result, one.error) == ("succeeded", 1, {"order": 7, "amount": 1}, None)

        declined = runner.post("decline").wait("30s").snapshot()
        assert (declined.state, declined.attempt, declined.error) == ("failed", 1, "runner.Fail: card declined")
        (attempt,) = declined.attempts
        assert "Traceback" in attempt.stderr and attempt.started_at <= attempt.ended_at == declined.finished_at

        for payload, named in (({"order": 1, "amuont": 2}, "'amuont'"), ({}, "needs 'order'"), ([1], "is a list")):
            misfit = runner.post("charge", payload).wait(30)
            assert (misfit.state, misfit.attempt) == ("failed", 1) and named in misfit.error, misfit.error

        with pytest.raises(runner.JobNotFound, match="never been a job 999"):
            runner.job(999)

        later = runner.post("charge", {"order": 8}, delay="1h")
        with pytest.raises(TimeoutError, match=f"job {later.id} of charge is still delayed after 50ms"):
            later.wait(0.05)
        with ThreadPoolExecutor(50) as pool:
            waits = [pool.submit(lambda: runner.job(later.id).wait(30).state) for _ in range(50)]
            if (child := os.fork()) == 0:
                os._exit(runner.post("charge", {"order": 9}).wait(30).result["order"])
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9
            subprocess.run(["scriptrunner", "jobs", "cancel", str(later.id)], check=True, capture_output=True)
            assert {wait.result() for wait in waits} == {"cancelled"}
        assert later.snapshot().payload == {"order": 8}
        """,
    )


def test_the_commands_wait_for_jobs_and_show_finished_ones(project):
    body = """
        echo "result.n=$(cat "$TASK_PAYLOAD_FILE")" >>"$TASK_REPORT"; echo result.token=hunter2hunter2 >>"$TASK_REPORT"
        [ "$(cat "$TASK_PAYLOAD_FILE")" != 0 ] || { echo zero >&2; exit 3; }
    """
    project.shell("a.sh", "@queue @retries 0", body)
    project.cli("tick")
    early = project.cli("post", "--wait", "50ms", "a", "--payload", "5", "--delay", "1h", code=124)
    assert "no runner is up" in early.stderr and "job 1 is still delayed" in early.stderr
    project.watch()
    done = project.cli("post", "--wait", "a", "--payload", "7")
    assert (done.stdout, done.stderr) == ('{"n": "7", "token": "***"}\n', "posted job 2 to a.sh\n")
    bulk = project.cli("post", "a", "--stdin", "--wait=1m", "--json", input="1\n0\n", code=1)
    assert [job["state"] for job in json.loads(bulk.stdout)] == ["succeeded", "failed"]
    assert "job 4 failed: zero (exit code 3)" in bulk.stderr
    assert "needs a unit" in project.cli("post", "a", "--wait", "30", code=2).stderr

    project.cli("jobs", "cancel", 1)
    shown = project.json("jobs", "show", 2)
    assert (shown["state"], shown["result"], shown["payload"]) == ("succeeded", {"n": "7", "token": "***"}, 7)
    assert "was cancelled" in project.cli("jobs", "show", 1, "--wait", code=1).stderr
    assert "never been a job 5" in project.cli("jobs", "show", 5, code=1).stderr
    assert "its state is succeeded" in project.cli("jobs", "cancel", 2, code=1).stderr
    filters = ([], ["--status", "succeeded"], ["--status", "cancelled", "--task", "a"])
    assert [[job["id"] for job in project.json("jobs", *words)] for words in filters] == [[4], [3, 2], [1]]


WAITS_IN_THREADS = """
    import sys, threading
    sys.modules["sqlite3"] = None  # As in a Python that was built without it.
    import runner

    gated, ended = runner.post("gated"), []
    waiter = threading.Thread(target=lambda: ended.append(gated.wait(60).snapshot()))
    waiter.start()
    print(runner.post("open").wait(60).result)  # A wait must hold up no post.
    waiter.join()
    print(ended[0].attempts[0].ended_at.tzinfo)
    try:
        runner.job(999)
    except runner.JobNotFound:
        print("never was")
"""


def test_a_python_that_cannot_open_the_database_waits_through_the_helper(project):
    project.shell("gated.sh", "@queue", 'until [ -e "$OUT/go" ]; do sleep 0.02; done')
    project.shell("open.sh", "@queue", 'touch "$OUT/go"; echo result=1 >>"$TASK_REPORT"')
    project.python("app.py", "@schedule manual @warm false", WAITS_IN_THREADS)
    project.watch()
    assert project.cli("run", "app").stdout.splitlines() == ["1", "UTC", "never was"]


def test_another_users_run_waits_across_a_restart_and_reads_only_its_own_jobs():
    with shared_project() as project:
        gate = f'until [ -e {project.out}/go ]; do sleep 0.02; done; echo result=1 >>"$TASK_REPORT"'
        project.shell("gated.sh", "@queue @stopWait 0s", f"echo >>{project.out}/began; {gate}")
        body = f"""
            import runner, subprocess
            print(runner.post("gated").wait(60).result, runner.job(1).state, flush=True)
            try:
                runner.job(1).snapshot()
            except runner.JobError as error:
                print(error, flush=True)
            subprocess.run(["{project.command}", "jobs", "show", "1", "--json"])
        """
        project.python("app.py", f"@queue @user nobody @interpreter {project.python_for_all}", body)
        runner = project.watch()
        project.cli("post", "gated", "--delay", "1h", "--payload", '"private"')
        project.cli("post", "app")
        project.await_lines("began")
        runner.kill()
        project.watch()
        (project.out / "go").touch()
        project.cli("jobs", "show", 2, "--wait", "1m")
        own, refusal, shown = project.cli("logs", "app").stdout.splitlines()
        assert (own, json.loads(shown)["state"]) == ("1 delayed", "delayed")
        assert "only its state and attempt" in refusal and "private" not in shown
