import uuid

from tests.harness import Project
from tests.postgres import PASSWORD, Server


def test_one_host_shows_and_steers_the_runs_of_another(project, serve, postgres, tmp_path):
    shared = ["--database", postgres.url, "--project", uuid.uuid4().hex]
    with Project(tmp_path / "other") as other:
        project.write("scriptrunner.toml", 'host = "front"')
        other.write("scriptrunner.toml", 'host = "back"')
        other.shell("far.sh", "@schedule 0 3 1 1 *", "echo from afar; sleep 600")
        runner, web = other.watch(*shared), serve(*shared)
        run, job = web.run("far", "running"), web.post("jobs", 201, task="far", delay="1h")
        project.until(lambda: web.get(f"/api/runs/{run['id']}/output", tail=5) == "afar\n")
        assert "on back" in web.get("/")
        web.post("stop", 202, run=run["id"])
        web.await_runs("far", "stopped")
        for path in (
            "/",
            "/timeline",
            "/task?name=far",
            "/runs",
            f"/runs/{run['id']}",
            "/queue",
            f"/queue/{job['id']}",
        ):
            text = web.get(path)
            assert "far.sh" in text and ">Hosts</a>" in text and PASSWORD not in text
        assert PASSWORD not in str(web.server().cmdline())
        assert "Down" not in web.get("/hosts")
        runner.stop()
        assert "Down" in web.get("/hosts")
        assert 'scriptrunner_host_up{host="back"' in web.get("/metrics")


def test_it_says_when_the_database_is_away_and_recovers(project, serve):
    with Server() as postgres:
        web = serve("--database", postgres.url, "--project", "shop")
        web.get("/api/tasks")
        postgres.crash()
        for text in (web.get("/api/tasks", 503)["error"], web.get("/", 503)):
            assert "check the server" in text and PASSWORD not in text
        postgres.start()
        web.post("pause", all=True)
