"""Named tokens, on two hosts that share a database."""

import os
from contextlib import ExitStack, closing

import httpx
import pytest

from runner.web import app
from tests.harness import Project
from tests.web.served import Served, gate


@pytest.fixture(scope="module")
def hosts(tmp_path_factory, postgres):
    name = os.urandom(4).hex()
    with ExitStack() as stack:
        served = []
        for host in ("one", "two"):
            project = stack.enter_context(Project(tmp_path_factory.mktemp(host)))
            project.write("scriptrunner.toml", f'host = "{host}"\nproject = "{name}"\ndatabase = "{postgres.url}"')
            project.shell("job.sh", "@schedule manual", f"echo begun; {gate('go')}")
            state = project.home / ".local/state/scriptrunner" / name
            state.mkdir(parents=True)
            (state / "web-token").write_text("shared-by-the-two-hosts")
            served.append(stack.enter_context(closing(Served(project))))
        yield served


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def log_in(served, token):
    response = served.stranger.post("/login", data={"token": token})
    served.stranger.cookies.clear()
    return {"cookie": response.headers["set-cookie"].partition(";")[0], "origin": served.url}


def test_a_token_that_only_reads_changes_nothing(hosts):
    one, two = hosts
    token = one.project.cli("token", "add", "prometheus", "--read").stdout.removesuffix("\n")
    for headers in (bearer(token), log_in(two, token)):
        for path in ("/metrics", "/api/tasks", "/"):
            assert two.stranger.get(path, headers=headers).status_code == 200
        for path in app._CHANGES:
            response = two.stranger.post(path, headers=headers, json={"task": "job"})
            assert (response.status_code, "may only read" in response.text) == (403, True)
    listed = {each["name"]: each for each in two.project.json("token", "list")}
    assert listed["prometheus"]["read_only"]
    assert token not in two.project.cli("token", "list").stdout + two.project.cli("audit").stdout
    assert "already" in one.project.cli("token", "add", "Prometheus", code=1).stderr
    assert token not in one.project.cli("token", "revoke", token, code=1).stderr


def test_revoking_ends_access_on_every_host_at_once(hosts):
    one, two = hosts
    token = one.project.cli("token", "add", "ci").stdout.strip()
    cookie = log_in(two, token)
    assert two.stranger.post("/api/run", headers=cookie, json={"task": "job"}).status_code == 202
    (run,) = two.await_runs("job", "running")
    assert run["started_by"] == one.get("/api/audit", task="job")[0]["who"] == "ci"

    with two.stranger.stream("GET", f"/api/runs/{run['id']}/output?follow=true", headers=bearer(token)) as output:
        lines = output.iter_lines()
        assert next(lines) == "begun"
        one.project.cli("token", "revoke", "ci")
        with pytest.raises(httpx.RemoteProtocolError):
            next(lines)
    one.project.cli("token", "add", "ci")  # The name's next token revives nothing.
    for served in hosts:
        served.open_gate("go")
        assert [served.stranger.get("/api/tasks", headers=h).status_code for h in (cookie, bearer(token))] == [401, 401]


def test_a_logout_holds_on_every_host(hosts):
    one, two = hosts
    cookie = log_in(one, "shared-by-the-two-hosts")
    assert two.stranger.get("/", headers=cookie).status_code == 200
    assert one.stranger.post("/logout", headers=cookie).status_code == 303
    assert two.stranger.get("/", headers=cookie).status_code == 401


def test_a_change_that_both_hosts_see_is_recorded_once(hosts):
    def deploy(served, timeout):
        served.project.shell("edited.sh", f"@schedule manual @timeout {timeout}")
        served.project.until(
            lambda: (
                served.client.get("/api/tasks/edited").json().get("settings", {}).get("timeout") == timeout
                and "edited.sh" in served.runner.log
            )
        )

    one, two = hosts
    for served, timeout in zip(
        (one, two, one, one, two, two, two, one), ["1m", "1m", "2m", "3m", "2m", "3m", "1m", "1m"], strict=True
    ):
        deploy(served, timeout)
    for served in hosts:
        (served.project.tasks / "edited.sh").unlink()
        served.runner.logged("removed edited.sh")
    assert [(e["action"], e["host"], e["detail"]) for e in one.get("/api/audit", task="edited.sh")][::-1] == [
        ("add", "one", ""),
        ("change", "one", "script edited; @timeout 1m -> 2m"),
        ("change", "one", "script edited; @timeout 2m -> 3m"),
        ("change", "two", "script edited; @timeout 3m -> 1m"),
        ("remove", "one", ""),
    ]
