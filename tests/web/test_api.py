import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from runner.web import app
from runner.web.api import metrics
from runner.web.params import Params, members
from tests.harness import is_alive
from tests.web.served import gate


def test_it_tells_what_the_commands_tell(web):
    web.add("same/a b.sh", '"Same" @schedule 0 3 1 1 * @env DB_PASSWORD=hunter2hunter2', "echo hi")
    run = web.run("same/a b.sh")
    assert web.get("/api/tasks", group="same") == web.project.json("list", "--group", "same")
    assert web.get("/api/tasks/same/a b.sh") == web.get("/api/tasks/Same") == web.project.json("show", "Same")
    assert [web.get(f"/api/runs/{run['id']}")] == web.project.json("runs", "Same")
    assert [(host["name"], host["alive"]) for host in web.get("/api/hosts")] == [("web-1", True)]
    for shown in (web.client.get("/api/tasks/Same").text, web.get("/task", name="Same")):
        assert "DB_PASSWORD=***" in shown and "hunter2" not in shown


def test_a_payload_reaches_the_script_as_it_was_written(web):
    web.add("exact.sh", "@queue", 'cat "$TASK_PAYLOAD_FILE"')
    web.post("pause", task="exact")
    payload = '{"price": 1.10, "pi": 3.14159265358979323846, "payload": "é, \\"x\\": ]"}'
    posted = web.client.post("/api/jobs", content=f'\ufeff{{"payload" :\r\n{payload}, "task": "exact"}}\n')
    assert posted.status_code == 201
    assert payload in web.client.get(f"/api/jobs/{posted.json()['id']}").text
    web.post("resume", task="exact")
    (run,) = web.await_runs("exact", "succeeded")
    assert web.get(f"/api/runs/{run['id']}/output") == payload


def test_jobs_are_posted_listed_retried_and_cancelled(web):
    web.add("mail.sh", "@queue mail @retries 0", '[ -e "$OUT/mail-is-up" ]')
    first = web.post("jobs", 201, task="mail", name="once", delay="1h")
    assert web.post("jobs", 200, task="mail", name="once") == first | {"duplicate": True}
    batch = web.post("jobs", 201, task="mail", payloads=[1, {"a": [2]}])
    web.await_runs("mail", "failed", 2)
    listed = web.get("/api/jobs", task="mail")
    assert listed == web.project.json("jobs", "--task", "mail")
    assert [(job["state"], job["payload"]) for job in listed] == [
        ("failed", 1),
        ("failed", {"a": [2]}),
        ("delayed", None),
    ]
    assert web.get("/api/queues", task="mail", status="failed") == [
        {"task": "mail.sh", "queue": "mail", "state": "failed", "jobs": 2}
    ]
    web.open_gate("mail-is-up")
    assert web.post("jobs/cancel", ids=[batch[0]["id"]])["count"] == 1
    assert web.post("jobs/retry", queue="mail")["count"] == 1
    assert web.await_runs("mail", "succeeded")[0]["job"] == batch[1]["id"]
    assert [job["id"] for job in web.get("/api/jobs", task="mail")] == [first["id"]]


def test_a_post_takes_a_key_a_priority_and_a_moment(web):
    web.add("timed.sh", "@queue")
    web.post("jobs", 201, task="timed", key=7, priority=-2, at="2100-01-01T00:00Z")
    (job,) = web.get("/api/jobs", task="timed")
    assert job["run_at"].startswith("2100-01-01T00:00")
    for wrong in ({"priority": "1"}, {"key": [7]}, {"replace": True}, {"at": "soon"}):
        assert next(iter(wrong)) in web.post("jobs", 400, task="timed", **wrong)["error"]
    assert web.post("jobs/cancel", task="timed")["count"] == 1


def test_long_lanes_are_listed_in_order_and_cancelled_whole(web):
    web.add("bulk.sh", "@queue")
    ids = [
        web.post("jobs", 201, task="bulk", payloads=[0] * 700, queue=f"q{hours}", delay=f"{hours}h")[0]["id"]
        for hours in (3, 4, 1, 2)
    ]
    assert [job["id"] for job in web.get("/api/jobs", task="bulk", limit=2)] == [ids[2], ids[2] + 1]
    web.post("pause", task="bulk")
    assert web.post("jobs/retry", task="bulk", status="delayed")["count"] == 2800
    assert {lane["state"] for lane in web.get("/api/queues", task="bulk")} == {"ready"}
    assert web.post("jobs/cancel", task="bulk")["count"] == 2800
    assert web.get("/api/jobs", task="bulk") == []


def test_a_group_is_run_and_stopped_without_its_paused_tasks(web):
    web.add("crew/a.sh", body='echo $$ > "$OUT/crew"; exec sleep 600')
    web.add("crew/b.sh")
    web.post("pause", task="crew/b")
    started = web.post("run", 202, group="crew")
    assert [job["task"] for job in started["jobs"]] == ["crew/a.sh"]
    assert started["left_out"] == [{"task": "crew/b.sh", "reason": "paused"}]
    (pid,), (run,) = web.project.await_lines("crew"), web.await_runs("crew/a", "running")
    assert web.post("stop", 202, group="crew")["runs"] == [run["id"]]
    web.await_runs("crew/a", "stopped")
    assert not is_alive(int(pid))
    assert "not running" in web.post("stop", 409, run=run["id"])["error"]


def test_stopping_all_reaches_a_script_that_was_deleted(web):
    web.add("gone.sh", body="exec sleep 600")
    run = web.run("gone.sh", "running")
    (web.project.tasks / "gone.sh").unlink()
    web.project.until(lambda: "its file is gone" in web.get("/", q="gone.sh"))
    assert run["id"] in web.post("stop", 202, all=True)["runs"]
    web.await_runs("gone.sh", "stopped")


def test_the_search_finds_a_command_but_not_its_password(web):
    web.project.write("dumper.crontab", "@yearly true --from=shop --token=hunter2")
    web.project.until(lambda: "dumper" in web.get("/", q="shop"))
    assert "dumper" not in web.get("/", q="hunter2")


def test_output_is_followed_to_its_end_and_read_in_parts(web):
    web.add("talk.sh", body=f"echo one; {gate('talk')}; echo two")
    path = f"/api/runs/{web.run('talk.sh', 'running')['id']}/output"
    with web.client.stream("GET", path, params={"follow": "true"}) as stream:
        lines = stream.iter_lines()
        assert next(lines) == "one"
        web.open_gate("talk")
        assert list(lines) == ["two"]
    assert web.get(path, offset=2) == "e\ntwo\n"
    end = web.client.get(path, params={"tail": 3})
    assert end.text == "wo\n"
    assert [end.headers[f"x-{name}"] for name in ("offset", "next-offset", "run-status")] == ["5", "8", "succeeded"]


@pytest.mark.parametrize(
    ("route", "body", "code", "message"),
    [
        ("jobs", '{"task": "plain", "payload": NaN}', 400, "not valid JSON"),
        ("jobs", "task=plain", 400, "not valid JSON"),
        ("jobs", "[]", 400, "not a JSON object"),
        ("jobs", b"\xff", 400, "not UTF-8"),
        ("jobs", '{"task": "plain", "dealy": "5m"}', 400, "no field dealy"),
        ("jobs", '{"task": "plain", "delay": "5"}', 400, "needs a unit"),
        ("jobs", '{"task": "plain", "payloads": {}}', 400, "an array"),
        ("jobs", '{"task": 7}', 400, "must be a string"),
        ("jobs", '{"task": "plian"}', 404, "did you mean plain.sh?"),
        pytest.param("jobs", "[" * 100_000, 400, "too deep", id="deep"),
        pytest.param("jobs", json.dumps({"task": "plain", "payload": "x" * 10**6}), 400, "1 MB", id="large"),
        pytest.param("jobs", " " * (10**7 + 1), 413, "larger than", id="huge"),
        ("pause", "{}", 400, "exactly one of"),
        ("pause", '{"group": ""}', 400, "group is missing"),
        ("pause", '{"all": false}', 400, "exactly one of"),
        ("jobs/cancel", "{}", 400, "give ids"),
        ("jobs/cancel?task=plain", '{"all": true}', 400, "JSON body"),
        ("jobs/cancel", '{"ids": [true]}', 400, "job numbers"),
        ("jobs/retry", '{"ids": [99999999999999999999]}', 404, "never been a job"),
    ],
)
def test_a_bad_request_is_told_why(web, route, body, code, message):
    web.add("plain.sh")
    response = web.client.post(f"/api/{route}", content=body)
    assert response.status_code == code
    assert message in response.json()["error"]
    assert web.get("/api/jobs", task="plain") == []


def test_odd_queries_never_cause_an_internal_error(web):
    web.add("plain.sh")
    fields = ["task", "name", "group", "q", "queue", "status", "show", "page", "limit", "before", "job", "offset"]
    values = st.sampled_from(["plain.sh", "0", "1", "-1", "9" * 19, "failed", "\0", "²"]) | st.text(max_size=5)
    paths = [path for path in (*app._PAGES, *app._READS) if "{" not in path] + ["/runs/x", "/api/runs/1/output"]

    @settings(derandomize=True, max_examples=150, deadline=None, database=None)
    @given(st.sampled_from(paths), st.dictionaries(st.sampled_from(fields), values, max_size=3))
    def check(path, query):
        assert web.client.get(path, params=query).status_code in (200, 400, 404)

    check()


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(alphabet='a ,:"\\]}é'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(_JSON, max_size=3), st.sampled_from([None, 0, "\t"]))
def test_fields_are_cut_out_of_a_body_whole(items, indent):
    ask = Params.from_json(json.dumps({"a": items, "payloads": items}, indent=indent))
    assert [json.loads(text) for text in members(ask.as_written("payloads"))] == items


def test_metrics_parse_and_keep_names_as_text(web):
    name = 'odd"} \\ 1.sh'
    web.add(name, "@queue odd", '[ -e "$OUT/odd" ]')
    web.run(name, "failed")
    web.post("jobs", 201, task=name, delay="1h")

    def read():
        samples = [
            sample for family in text_string_to_metric_families(web.get("/metrics")) for sample in family.samples
        ]
        return {
            (sample.name.removeprefix("scriptrunner_"), sample.labels.get("state")): sample.value
            for sample in samples
            if sample.labels.get("task") == name
        }

    before = read()
    assert before["task_failures_total", None] == before["task_consecutive_failures", None] == 1
    assert before["task_last_success_timestamp_seconds", None] == 0
    assert (before["queue_jobs", "delayed"], before["queue_jobs", "ready"]) == (1, 0)
    web.open_gate("odd")
    web.run(name)
    after = read()
    assert (after["task_successes_total", None], after["task_consecutive_failures", None]) == (1, 0)
    assert after["task_last_success_timestamp_seconds", None] > 1e9
    assert ("task_last_duration_seconds", None) in after


def test_the_manual_names_every_route_and_metric(request):
    manual = (request.config.rootpath / "docs/http-api.md").read_text()
    routes = [f"GET {path}" for path in app._READS] + [f"POST {path}" for path in app._CHANGES]
    names = [route.replace("{id}", "ID").replace("{task:path}", "NAME") for route in routes]
    names += [f"scriptrunner_task_{name}" for name in metrics.TASK_GAUGES]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_stop_drops_waiting_triggers_on_request(web):
    web.add_all({"pile/first.sh": ("@schedule manual", ""), "pile/step.sh": ("@after first", "")})
    web.post("pause", task="pile/step")
    run = web.run("pile/first")
    web.post("stop", 400, run=run["id"], waiting=True)
    assert web.project.until(lambda: web.post("stop", group="pile", waiting=True)["count"]) == 1
    assert web.post("stop", task="pile/step", waiting=True)["count"] == 0
