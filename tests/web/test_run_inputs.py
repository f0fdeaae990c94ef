BODY = 'echo "$INPUT_N $* $TASK_SCHEDULED_FOR"; echo "result.n=$INPUT_N" >>"$TASK_REPORT"'


def test_a_run_takes_inputs_and_a_rerun_repeats_them(web):
    web.add("given/a.sh", "@input n:int", BODY)
    for route in ("run", "jobs"):
        assert "n must be a whole number" in web.post(route, 400, task="given/a", payload={"n": "x"})["error"]
    web.post("jobs", 400, task="given/a", payloads=[{"n": 1}, {}])
    web.post("run", 400, task="given/a", payload={"n": 1}, args="-v")
    web.post("run", 400, task="given/a", payload={"n": 1}, args=["a\0"])
    assert "n is missing" in web.post("run", 202, group="given")["left_out"][0]["reason"]
    assert web.get("/api/jobs", task="given/a") == web.get("/api/runs", task="given/a") == []

    web.post("run", 202, task="given/a", payload={"n": "7"}, args=["-v"], as_of="2020-03-01")
    (first,) = web.await_runs("given/a", "succeeded")
    assert web.post("rerun", 202, run=first["id"])["jobs"][0]["outcome"] == "starting"
    for run in web.await_runs("given/a", "succeeded", 2):
        assert (run["result"], run["started_by"]) == ({"n": "7"}, "API")
        assert web.get(f"/api/runs/{run['id']}/output") == "7 -v 2020-03-01T00:00:00.000+00:00\n"
    web.post("rerun", 404, run=10**9)


def test_a_backfill_is_queued(web):
    web.add("yearly.sh", "@schedule 0 0 1 1 *")
    span = {"task": "yearly", "from": "2020-01-01", "until": "2021-01-01"}
    assert web.post("backfill", 200, **span, dry_run=True)["jobs"] == []
    answer = web.post("backfill", 202, **span)
    found = sorted((run["job"], run["scheduled_for"]) for run in web.await_runs("yearly", "succeeded", 2))
    assert found == list(zip(answer["jobs"], answer["times"], strict=True))
    assert 'start_delay_seconds{group="",task="yearly.sh"' not in web.client.get("/metrics").text
    assert 'duration_seconds{group="",task="yearly.sh"' in web.client.get("/metrics").text
