"""Keys, `--replace` and `@rate` through the commands."""

from tests.cluster.scripts import GATED, lines_of


def test_jobs_says_what_each_waits_for(either):
    either.shell("deploy.sh", "@queue @retryDelay 1h", 'cat "$TASK_PAYLOAD_FILE" >> "$OUT/live"; [ -e "$OUT/go" ]')
    either.shell("mail.sh", "@queue @rate 2/1h")
    either.shell("slow.sh", "@queue", GATED)
    either.watch()
    for number in (1, 2):
        either.cli("post", "deploy", "--key", "site", "--payload", number)
    either.cli("post", "mail", "--stdin", input=lines_of(range(3)))
    either.cli("post", "slow", "--stdin", "--key", "k", input=lines_of(range(2)))
    either.cli("post", "slow")

    def waits():
        return {job["id"]: job["waits_for"] for job in either.json("jobs") if job["state"] != "running"}

    found = either.until(lambda: (found := waits()).keys() == {1, 2, 5, 7, 8} and "59m" in (found[5] or "") and found)
    assert found[2] == "job 1, which has the same key, comes first"
    assert found[5].startswith("its task is at its @rate 2/1h, which allows a start in 59m")
    assert found[7] == "job 6, which has the same key, is running"
    assert found[8].startswith("it needs run ")
    assert "Job 2 waits: job 1, which has the same key, comes first." in either.cli("why", "deploy").stdout

    (either.out / "go").touch()
    either.cli("post", "deploy", "--key", "site", "--replace", "--payload", 3, "--wait")
    assert [job["id"] for job in either.json("jobs", "--status", "cancelled")] in ([1, 2], [2, 1])
    assert (either.out / "live").read_text() == "13"


def test_a_rate_holds_back_a_loop(project):
    project.shell("loop.sh", "@sleepAfter 0s @workers 2 @rate 3/1h", 'echo >> "$OUT/ran"')
    project.watch()
    project.until(lambda: "waits for its @rate 3/1h" in project.cli("why", "loop").stdout)
    assert len(project.await_lines("ran", 3)) == 3


def test_a_job_that_is_lost_with_its_launcher_keeps_its_turn(project):
    project.shell("job.sh", "@queue @workers 2", f'cat "$TASK_PAYLOAD_FILE" >> "$OUT/order"; {GATED}')
    runner = project.watch()
    project.cli("post", "job", "--stdin", "--key", "k", input=lines_of(range(3)))
    project.await_lines("started")
    runner.launchers()[0].kill()
    project.await_lines("started", 2)
    (project.out / "go").touch()
    project.await_lines("started", 4)
    assert (project.out / "order").read_text() == "0012"


def test_a_job_that_rerun_took_off_the_queue_cannot_come_back_and_hold_its_key(project):
    project.shell("job.sh", "@queue @retries 0", '[ -e "$OUT/go" ]')
    project.watch()
    project.cli("post", "job", "--key", "k", "--wait", code=1)
    (project.out / "go").touch()
    project.cli("rerun", 1)
    for action in ("retry", "cancel"):
        assert "job 1 has left the queue, since `rerun`" in project.cli("jobs", action, 1, code=1).stderr
    project.cli("post", "job", "--key", "k", "--wait", "30s")


def test_a_rerun_waits_for_its_key_and_says_so(project):
    project.shell("job.sh", "@queue @workers 2", f'cat "$TASK_PAYLOAD_FILE" >> "$OUT/order"; {GATED}')
    project.watch()
    (project.out / "go").touch()
    project.cli("post", "job", "--key", "k", "--payload", 1, "--wait")
    (project.out / "go").unlink()
    project.cli("post", "job", "--key", "k", "--payload", 2)
    project.await_lines("started", 2)
    again = project.start("rerun", 1)
    again.logged("job.sh waits for job 2, which has the same key")
    last = project.json("post", "job", "--key", "k", "--payload", 3)["id"]
    assert (project.out / "order").read_text() == "12"
    (project.out / "go").touch()
    project.cli("jobs", "show", last, "--wait", "30s")
    assert (again.wait(), (project.out / "order").read_text()) == (0, "1213")
