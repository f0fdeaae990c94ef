"""POST /hooks/TASK."""

import hmac
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.web.served import gate

SECRET = "It's a Secret to Everybody"
BEARER = {"authorization": f"Bearer {SECRET}"}
FORM = "application/x-www-form-urlencoded"


@pytest.fixture
def hook(web, request):
    """Adds a task that has a hook, and returns its address."""

    def add(body="", tags="", name=None):
        name = name or re.sub(r"\W", "", request.node.name)[:100]
        web.add(f"{name}.sh", f"@webhook OPEN @env OPEN={SECRET} {tags}", body)
        return f"/hooks/{name}"

    return add


def signed(body, secret=SECRET):
    return {"x-hub-signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()}


def payloads(web, address):
    """Of a task that cannot start yet."""
    return [job["payload"] for job in web.get("/api/jobs", task=address.removeprefix("/hooks/"))]


def test_each_way_to_give_the_secret(web, hook):
    address = hook(tags="@enabled false")
    # The example in GitHub's documentation, "Validating webhook deliveries".
    github = {"x-hub-signature-256": "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}
    for headers in (BEARER, {"x-gitlab-token": SECRET}, github, github | {"authorization": "Bearer of-a-proxy"}):
        assert web.stranger.post(address, content="Hello, World!", headers=headers).status_code == 201
    assert web.stranger.post(f"{address}.sh", headers=BEARER | {"host": "hooks.example.org"}).status_code == 201
    assert payloads(web, address) == ["Hello, World!"] * 4 + [None]


def test_every_refusal_is_the_same_and_stores_nothing(web, hook):
    address = hook(tags="@enabled false")
    web.add("plain.sh", f"@queue @env OPEN={SECRET}")
    web.add("unset.sh", "@webhook NOT_SET")
    web.add("empty.sh", "@webhook OPEN @env OPEN=")
    web.add("other.sh", "@webhook OPEN @env OPEN=another-secret")
    wrong = [{}, {"authorization": "Bearer"}, {"x-gitlab-token": ""}, {"x-gitlab-token": b"\xff"}, signed(b"{}", "")]
    wrong += [{"authorization": f"Bearer {web.token}"}, {"x-gitlab-token": SECRET[:-1]}, signed(b"[]")]
    tries = [(address, headers) for headers in wrong]
    others = ("plain", "unset", "empty", "other", "missing", "")
    tries += [(f"/hooks/{name}", headers) for name in others for headers in (*wrong, BEARER, signed(b"{}"))]
    answers = {(r.status_code, r.text) for r in (web.stranger.post(to, content="{}", headers=h) for to, h in tries)}
    assert [code for code, _ in answers] == [401]
    assert [web.get("/api/runs", task=name) for name in others[:4]] + [payloads(web, address)] == [[]] * 5
    assert web.stranger.get("/api/tasks", headers=BEARER).status_code == 401
    warnings = [warning["message"] for warning in web.project.json("check")["warnings"]]
    assert [text.split()[0] for text in warnings if "refuses every request" in text] == ["OPEN", "NOT_SET"]


def test_an_oversized_body_is_refused_whether_or_not_it_states_its_length(web, hook):
    address, body = hook(tags="@enabled false"), json.dumps("x" * 999_999).encode()
    for to, content in ((address, body), ("/hooks/missing", body), (address, iter([body]))):
        assert web.stranger.post(to, content=content, headers=BEARER).status_code == 413
    assert payloads(web, address) == []


def test_how_a_body_becomes_the_payload(web, hook):
    address = hook(tags="@enabled false")

    def post(body, content_type):
        return web.stranger.post(address, content=body, headers=signed(body) | {"content-type": content_type})

    good = [
        ('{"a": "ü"}'.encode(), "application/json; charset=utf-8", {"a": "ü"}),
        (b'{"a": "b=c"}', FORM, {"a": "b=c"}),
        (urlencode({"payload": '{"a": "ü +&"}'}).encode(), FORM, {"a": "ü +&"}),
        (b"a=1&b=", FORM, {"a": "1", "b": ""}),
        (b"a=1", "text/plain", "a=1"),
    ]
    assert [post(body, kind).status_code for body, kind, _ in good] == [201] * len(good)
    bad = [(b'{"a":', FORM), (b"a", "application/json"), (b"\xff", "text/plain"), (b"a=%ff", FORM)]
    assert [post(body, kind).status_code for body, kind in bad] == [400] * len(bad)
    assert payloads(web, address) == [payload for *_, payload in good]


@pytest.mark.parametrize("header", ["X-GitHub-Delivery", "Idempotency-Key", "webhook-id", "X-Gitlab-Event-UUID"])
def test_a_redelivery_gets_the_first_job(web, hook, header):
    address = hook()
    first, again, other = (web.stranger.post(address, headers=BEARER | {header: id}) for id in ("a", "a", "b" * 300))
    assert [answer.status_code for answer in (first, again, other)] == [201, 200, 201]
    assert again.json() == first.json() | {"duplicate": True}


def test_githubs_ping_starts_nothing(web, hook):
    address = hook(tags="@enabled false")
    answer = web.stranger.post(address, content=b"{}", headers=signed(b"{}") | {"x-github-event": "ping"})
    assert (answer.status_code, payloads(web, address)) == (200, [])


def test_a_failure_is_an_error_and_shows_no_secret(web, hook):
    address = hook(
        'echo "result.was=$OPEN" >> "$TASK_REPORT"; echo "bad $OPEN" >&2; exit 3', "@retries 1 @retryDelay 0"
    )
    answer = web.stranger.post(f"{address}?wait=50s", headers=BEARER)
    outcome = answer.json()
    assert (answer.status_code, outcome["status"], outcome["exit_code"]) == (424, "failed", 3)
    assert web.get(f"/api/runs/{outcome['run']}")["attempt"] == 2
    assert web.get(f"/api/runs/{outcome['run']}/output") == "bad ***\n"
    assert "Everybody" not in answer.text + json.dumps(web.get(f"/api/tasks/{outcome['task']}"))


def test_a_wait_can_end_early_be_taken_up_again_and_holds_up_no_other_request(web, hook):
    address, headers = hook(gate("deploy"), name="gated"), BEARER | {"idempotency-key": "1"}
    web.stranger.post(address, headers=headers)
    web.await_runs("gated", "running")
    early = web.stranger.post(f"{address}?wait=10ms", headers=headers)
    assert (early.status_code, early.json()["status"]) == (504, "running")
    with ThreadPoolExecutor(10) as pool:
        waits = [pool.submit(web.stranger.post, f"{address}?wait=50s", headers=headers) for _ in range(10)]
        web.add("meanwhile.sh")
        web.run("meanwhile.sh")
        assert not any(wait.done() for wait in waits)
        web.open_gate("deploy")
    assert {(wait.result().status_code, wait.result().json()["run"]) for wait in waits} == {(200, early.json()["run"])}


def test_a_wait_ends_when_its_job_is_cancelled(web, hook):
    address = hook(tags="@enabled false", name="cancelled")
    with ThreadPoolExecutor(1) as pool:
        wait = pool.submit(web.stranger.post, f"{address}?wait=50s", headers=BEARER)
        web.project.until(lambda: payloads(web, address))
        web.post("jobs/cancel", task="cancelled")
    assert (wait.result().status_code, wait.result().json()["status"]) == (424, "cancelled")


@pytest.mark.parametrize("query", ["wait=30", "wait=2h", "wait=", "wiat=30s"])
def test_a_wrong_query_stores_no_job(web, hook, query):
    address = hook(tags="@enabled false")
    assert (web.stranger.post(f"{address}?{query}", headers=BEARER).status_code, payloads(web, address)) == (400, [])


def test_the_manuals_ci_job(project, serve):
    page = (Path(__file__).parents[2] / "docs/triggers.md").read_text().partition("## Webhooks")[2]
    script, command, shown = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)[:3]
    project.write("deploy.sh", script)
    project.write(".env", "DEPLOY_SECRET=long-and-random\n")
    env = project.env | {"DEPLOY_SECRET": "long-and-random", "RUNNER_URL": serve().url}

    def curl(text):
        done = subprocess.run(text, shell=True, env=env, capture_output=True, text=True)
        return done.returncode, json.loads(done.stdout)

    assert curl(command) == (0, json.loads(shown) | {"id": 1, "run": 1})
    code, answer = curl(command.replace("version=", "v="))
    assert (code, "version is missing" in answer["error"]) == (22, True)
