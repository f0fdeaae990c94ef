"""An alert arrives whatever its size, and one that a service will never take holds up no other."""

import json
import random
from urllib.parse import parse_qs

import pytest

from runner.model.settings import Settings
from runner.notify import templates
from runner.notify.channels import apprise
from runner.notify.channels.errors import PermanentError

SETTINGS = Settings("/tasks", "/state", host="box", web_url="https://example.org/ops")
DISCORD = f"discord://{'1' * 24}/{'t' * 64}"
PUSHOVER = f"pover://{'u' * 30}@{'a' * 30}"
SMS = f"twilio://AC{'a' * 32}:{'b' * 32}@15550000001/15550000002"
TELEGRAM = "tgram://123456789:abcdefg_hijklmnop/100"


def compose(url, alerts, settings):
    return templates.compose(alerts, settings, apprise.size_check(url))


def try_again_later(host):
    host.skip(3_600_000)
    host.send_what_is_due()


def failures(count, filler="x"):
    reason, stderr = f"disk full {filler * 900}", f"{filler * 150}\n" * 20
    return [
        templates.sample("failed", f"job{n:03}.sh", SETTINGS, run=n + 1, reason=reason, stderr=stderr)
        for n in range(count)
    ]


@pytest.mark.parametrize("count", [1, 3, 30, 70])
@pytest.mark.parametrize(
    ("url", "limit", "text_of"),
    [
        (DISCORD, 2000, lambda body: json.loads(body)["content"]),
        (PUSHOVER, 1024, lambda body: parse_qs(body)["message"][0]),
    ],
    ids=["discord", "pushover"],
)
def test_a_service_gets_one_message_with_the_tasks_the_error_and_the_link(web, monkeypatch, url, limit, text_of, count):
    monkeypatch.setattr(type(apprise.service(url)), "notify_url", f"http://{web.address}/api")
    web.answer = b'{"status": 1}'
    apprise.send(url, compose(url, failures(count), SETTINGS))
    (text,) = [text_of(request.body) for request in web.seen]
    assert len(text) <= limit
    assert [n for n in range(count) if f"job{n:03}.sh" not in text] == []
    assert "disk full" in text and text.endswith({1: "ops/runs/1", 3: "ops/runs/3"}.get(count, "example.org/ops/"))


def test_apprise_never_has_to_cut_a_message(monkeypatch):
    rng = random.Random(3)
    urls = [DISCORD, f"{DISCORD}?format=markdown", PUSHOVER, f"{PUSHOVER}?format=html", SMS, TELEGRAM]
    for url in [*urls, f"{TELEGRAM}?format=markdown", "ntfy://127.0.0.1/ops"] * 8:
        alerts = failures(rng.choice([1, 2, 3, 4, 40, 41, 500]), rng.choice("x<_.я😀 "))
        message, found, pieces = compose(url, alerts, SETTINGS), apprise.service(url), []
        monkeypatch.setattr(found, "send", lambda body, pieces=pieces, **_: pieces.append(body) or True)
        found.overflow_mode = "split"
        assert found.notify(message.body, message.title, body_format="text")
        assert len(pieces) == 1, (url, message)
        assert all(part in message.body for part in ("job000.sh", "disk full", SETTINGS.web_url)), (url, message)


def test_a_users_template_is_kept_while_it_can_fit(tmp_path):
    settings = SETTINGS._replace(alert_templates=str(tmp_path))
    (tmp_path / "body.jinja").write_text("{{ alerts[0].reason }} {{ alerts[0].stderr }} See the runbook.")
    assert compose(PUSHOVER, failures(1), settings).body.endswith("See the runbook.")
    (tmp_path / "body.jinja").write_text("{{ 'x' * 5000 }}")
    assert compose(PUSHOVER, failures(1), settings).body.startswith("failed: job000.sh\ndisk full")


def test_a_url_that_chooses_its_overflow_gets_the_whole_message():
    whole = templates.compose(failures(3), SETTINGS)
    assert compose(f"{DISCORD}?overflow=split", failures(3), SETTINGS).body[-500:] == whole.body[-500:]


@pytest.mark.parametrize("limit", [2000, 500])
def test_an_alert_reaches_a_webhook_whose_limit_is_unknown(project, web, limit):
    web.refusal = lambda request: len(request.body) > limit and 413
    project.write("scriptrunner.toml", f'notify = ["{web.url}"]\nweb_url = "https://example.org"')
    project.shell(
        "big.sh", "@schedule manual", "printf '%0999d\\n' 1 2 >&2; printf 'Error: disk full %0900d' 3 >&2; exit 1"
    )
    project.shell("small.sh", "@schedule manual", "echo no route >&2; exit 1")
    for task in ("big", "small"):
        project.cli("run", task, code=1)
    first, second = (message["message"] for message in web.messages)
    assert all(part in first for part in ("big.sh", "disk full", "https://example.org/runs/1"))
    assert "| no route" in second and len(web.seen) <= 4


@pytest.mark.parametrize(
    ("word", "told"),
    [("forbidden", "failed: casino"), ("casino", "refused the text of 1 alert. See scriptrunner list")],
)
@pytest.mark.parametrize("status", [400, 500])
def test_a_message_that_is_never_taken_holds_up_no_other(host, web, word, told, status):
    web.refusal = lambda request: word in request.body and status
    host.configure(notify=(web.url,))
    for name, error in (("casino", "forbidden"), ("backup", "no route")):
        host.task(name)
        host.run(name, "failed", message=error)
        try_again_later(host)
    try_again_later(host)
    first, second = (message["message"] for message in web.messages)
    assert first.endswith(told) and second.startswith("backup failed: no route") and host.waiting() == []


@pytest.mark.parametrize("status", [404, 429, 500, 503])
def test_an_outage_shortens_nothing(host, web, status):
    web.status = status
    host.task("a", notify=(web.url,))
    host.run("a", "failed", stderr="the details")
    for _ in range(3):
        try_again_later(host)
    assert len(web.seen) == 3 or status == 500
    web.status = 200
    try_again_later(host)
    assert ["| the details" in message["message"] for message in web.messages] == [True]


def test_a_recipient_that_is_refused_repeats_nothing_for_the_others(web):
    web.refusal = lambda request: "closed" in request.body and 403
    with pytest.raises(PermanentError, match="other recipients took it"):
        apprise.send(f"ntfy://{web.address}/ops/closed?mode=private", templates.compose(failures(1), SETTINGS))
    assert (len(web.seen), len(web.taken)) == (2, 1)
