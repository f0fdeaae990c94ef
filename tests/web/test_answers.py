"""The answer to a change says what really happens."""

import pytest

LONG = "exec sleep 600"


def run(web, task):
    answer = web.post("run", 202, task=task)
    return answer["jobs"][0]["outcome"], answer["message"]


@pytest.mark.parametrize(
    ("overlap", "outcome", "message"),
    [
        ("skip", "skipped", "skipped skip.sh (overlap: run {} was still running)"),
        ("queue", "waiting", "queued queue.sh, which waits for run {} to end"),
        ("allow", "starting", "starting allow.sh"),
    ],
)
def test_run_says_what_overlap_did(web, overlap, outcome, message):
    web.add(f"{overlap}.sh", f"@schedule manual @overlap {overlap}", LONG)
    first = web.run(overlap, "running")
    assert run(web, overlap) == (outcome, message.format(first["id"]))


def test_a_group_that_shares_a_lock_starts_one_task(web):
    for name in "ab":
        web.add(f"locked/{name}.sh", "@schedule manual @lock db", LONG)
    answer = web.post("run", 202, group="locked")
    assert answer["message"].startswith("starting locked/a.sh; queued locked/b.sh, which waits for the lock db")
    assert run(web, "locked/b")[0] == "skipped"
    assert "1 run asked for by hand will still start" in web.post("pause", task="locked/b")["message"]


def test_run_waits_for_room_under_a_limit_that_was_a_flag(serve):
    web = serve("--max-parallel", 1)
    for name in "ab":
        web.add(f"{name}.sh", body=LONG)
    assert run(web, "a") == ("starting", "starting a.sh")
    assert "waits for room: 1 run under way" in run(web, "b")[1]
    web.project.until(lambda: "waits for room" in web.project.cli("why", "b").stdout)


def test_run_waits_for_a_host_that_is_down(serve, project, postgres):
    project.shell("a.sh", "@schedule manual @host far")
    place = "--database", postgres.url, "--project", "answers"
    project.cli("tick", *place, "--state", project.root / "far", env=project.env | {"SCRIPTRUNNER_HOST": "far"})
    outcome, message = run(serve(*place), "a")
    assert outcome == "waiting" and "none is up on a host that matches @host far" in message


def test_stop_does_not_claim_to_reach_a_host_that_is_down(serve, project, postgres):
    project.shell("a.sh", "@schedule manual @host far @stopWait 0s", LONG)
    place = "--database", postgres.url, "--project", "unreached"
    far = project.watch(*place, "--state", project.root / "far", env=project.env | {"SCRIPTRUNNER_HOST": "far"})
    web = serve(*place)
    id = web.run("a", "running")["id"]
    far.stop()
    assert web.post("stop", 202, task="a")["message"] == f"run {id} cannot be stopped until a runner is up on far"


def test_pause_resume_and_retry_say_what_they_do_not_bring_about(web):
    web.add("busy.sh", body=LONG)
    id = web.run("busy", "running")["id"]
    assert web.post("resume", task="busy")["message"] == "nothing to resume: busy.sh had no pause"
    assert web.post("pause", task="busy")["message"] == f"paused busy.sh; run {id} will go on unless stopped"
    job = web.post("jobs", 201, task="busy", delay="1h")["id"]
    assert web.post("jobs/retry", ids=[job])["message"] == "queued 1 job again; those of busy.sh wait (paused)"
    web.add("off.sh", "@schedule hourly @enabled false")
    web.post("pause", task="off")
    assert web.project.cli("resume", "off").stdout == "resumed off.sh; off.sh will not start by itself (disabled)\n"


def test_a_tasks_page_links_to_its_queue_only_while_it_has_jobs(web):
    web.add("linked.sh", "@queue")
    assert "Its queue" not in web.get("/task", name="linked.sh")
    web.post("jobs", 201, task="linked.sh", delay="1h")
    assert "Its queue" in web.get("/task", name="linked.sh")


def test_only_the_command_line_suggests_its_force_option(web):
    web.project.shell("own/kept.sh", "@queue")
    web.project.until(lambda: web.project.cli("pause", "own/kept", code=None).returncode == 0)
    message = web.post("resume", group="own")["message"]
    assert "kept.sh stays paused" in message and "--" not in message
    assert web.project.cli("resume", "--group", "own").stdout == f"{message}; --force resumes it too\n"
