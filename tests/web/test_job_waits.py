from concurrent.futures import ThreadPoolExecutor

from tests.web.served import gate


def test_requests_wait_for_a_job_and_finished_ones_are_listed_when_asked(web):
    web.add("export.sh", "@queue", f'{gate("exported")}; echo result.rows=3 >>"$TASK_REPORT"')
    id, later = (web.post("jobs", 201, task="export", delay=delay)["id"] for delay in ("0s", "1h"))
    with ThreadPoolExecutor(20) as pool:
        waits = [pool.submit(web.get, f"/api/jobs/{job}", wait="50s") for job in [id, later] * 10]
        assert web.get(f"/api/jobs/{later}", wait="50ms")["state"] == "delayed"
        web.open_gate("exported")
        web.post("jobs/cancel", ids=[later])
        found = [(wait.result()["state"], wait.result()["result"]) for wait in waits]
    assert found == [("succeeded", {"rows": "3"}), ("cancelled", None)] * 10
    listed = [web.get("/api/jobs", **query) for query in ({}, {"status": "succeeded"}, {"status": "cancelled"})]
    assert [[job["id"] for job in jobs] for jobs in listed] == [[], [id], [later]]
    assert "never been" in web.get("/api/jobs/999", 404, wait="50s")["error"]
    assert "needs a unit" in web.get(f"/api/jobs/{id}", 400, wait="5")["error"]
