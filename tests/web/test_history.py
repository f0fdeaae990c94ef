"""Costs, searches and restarts, through the API."""

import os
from concurrent.futures import ThreadPoolExecutor


def test_costs_searches_and_a_restart(web):
    project = web.project
    project.python("large.py", "@queue", "data = b'x' * 60_000_000; print('order 1\\norder 2')")
    project.shell("small.sh", "@queue", "echo order 3 >&2")
    for task in ("large", "small"):
        project.cli("run", task)

    large, small = web.get("/api/runs", sort="memory", since="1h")
    assert large["max_rss"] > 60e6 > small["max_rss"]
    assert web.get("/api/runs", sort="memory", before=large["id"]) == [small]
    assert web.get("/api/runs", pipeline=small["pipeline"]) == [small]
    assert web.get("/api/runs", until="yesterday") == []
    assert "since: " in web.get("/api/runs", 400, since="soon")["error"]
    samples = dict(line.rsplit(" ", 1) for line in web.get("/metrics").splitlines())
    assert float(samples['scriptrunner_task_last_max_rss_bytes{group="",task="large.py"}']) == large["max_rss"]
    assert float(samples['scriptrunner_task_last_cpu_seconds{group="",task="large.py"}']) == large["cpu_ms"] / 1000

    hits = [(hit["run"], hit["stream"], hit["offset"], hit["line"]) for hit in web.get("/api/logs", grep="order")]
    assert hits == [(2, "stderr", 0, "order 3"), (1, "stdout", 0, "order 1"), (1, "stdout", 8, "order 2")]
    assert [hit["line"] for hit in web.get("/api/logs", grep="order", task="large", per_run=1)] == ["order 1"]
    assert "grep is missing" in web.get("/api/logs", 400)["error"]

    assert web.post("restart", 202, task="small")["message"].endswith("its next run gets a new process")
    web.post("restart", 404, task="nothing")


def test_a_search_that_is_held_up_holds_up_no_other_request(project, serve, postgres):
    project.env |= {"SCRIPTRUNNER_DATABASE": postgres.url, "SCRIPTRUNNER_PROJECT": os.urandom(4).hex()}
    project.shell("a.sh", "@queue", "echo order 1")
    web = serve()
    project.cli("run", "a")
    with postgres.connect() as connection, ThreadPoolExecutor(2) as thread:
        tables = "SELECT schemaname FROM pg_tables WHERE tablename = 'output' AND strpos(schemaname, %s) > 0"
        (schema,) = connection.execute(tables, [project.env["SCRIPTRUNNER_PROJECT"]]).fetchone()
        waiting = f"SELECT pid FROM pg_locks WHERE NOT granted AND relation = '\"{schema}\".output'::regclass"
        with connection.transaction():
            connection.execute(f'LOCK TABLE "{schema}".output')
            search = thread.submit(web.get, "/api/logs", grep="order")
            project.until(lambda: connection.execute(waiting).fetchone())
            question = thread.submit(web.post, "jobs/cancel", grep="order", dry_run=True)  # It is a search too.
            assert len(web.get("/api/hosts")) == 1
            assert web.post("jobs/cancel", all=True, dry_run=True)["count"] == 0
            assert not search.done()
            assert not question.done()
        assert question.result()["count"] == 0
        assert [hit["line"] for hit in search.result()] == ["order 1"]
