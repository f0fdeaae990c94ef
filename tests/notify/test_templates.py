"""The wording of alerts, and users' templates."""

import re
from pathlib import Path

import pytest

from runner.catalog.environment.masking import masked
from runner.model.settings import Settings
from runner.notify import templates
from runner.notify.channels.alert_masking import without_parts_of

SETTINGS = Settings("/tasks", "/state", host="box", timezone="Europe/Paris")
FAILED = templates.sample(
    "failed", "db/backup.sh", SETTINGS, at=1_803_866_412_000, run=812, failures=3, duration=12_000,
    reason="pg_dump: connection refused (exit 1)", stderr="dumping shop\npg_dump: connection refused\n",
)  # fmt: skip
MANUAL = (Path(__file__).parents[2] / "docs/alerts.md").read_text()


def with_templates(folder, **texts):
    for name, text in texts.items():
        (folder / f"{name}.jinja").write_bytes(text if isinstance(text, bytes) else text.encode())
    return templates.compose([FAILED], SETTINGS._replace(alert_templates=str(folder)))


def test_the_manual_shows_a_real_alert_and_every_field(tmp_path):
    message = templates.compose([FAILED], SETTINGS)
    assert f"```\n{message.title}\n\n{message.body}\n```" in MANUAL
    fields = with_templates(tmp_path, body="{{ alerts[0] | join(' ') }}").body.split()
    assert [field for field in fields if f"`{field}`" not in MANUAL] == [] and len(fields) > 10
    example = with_templates(tmp_path, body=re.search(r"```jinja\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert example.problems == [] and "db/backup.sh" in example.body


def test_a_title_counts_tasks_and_the_mood_follows_the_latest_news():
    news = [
        ("failed", "a"),
        ("recovered", "a"),
        ("failed", "a"),
        ("failed", "b"),
        ("recovered", "a"),
        ("recovered", "b"),
    ]
    message = templates.compose([templates.sample(*each, SETTINGS) for each in news], SETTINGS._replace(project="shop"))
    assert (message.title, message.severity) == ("[shop] 2 tasks failed, 2 tasks recovered", "success")


def test_an_alert_links_to_the_dashboard():
    body = templates.compose([FAILED], SETTINGS._replace(web_url="https://example.org/tasks/")).body
    assert body.endswith("https://example.org/tasks/runs/812")


def test_each_template_is_replaced_on_its_own(tmp_path):
    message = with_templates(tmp_path, title="\ufeff{{ alerts[0].task }}\r\nBcc: {{ counts.failed }}\r\n")
    assert (message.title, message.body) == ("db/backup.sh Bcc: 1", templates.compose([FAILED], SETTINGS).body)


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("ok\n{% for %}", 2, "Expected an expression"),
        ("\n\n{{ alerts[0].taks }}", 3, "taks"),
        ("{{ 1 / 0 }}", 1, "ZeroDivisionError"),
        ("{{ alerts.__class__.__mro__ }}", 1, "unsafe"),
        ("{{ alerts.clear() }}", 1, "unsafe"),
        ("{% include '../outside' %}", 1, "outside"),
        ("{% include 'body.jinja' %}", 1, "RecursionError"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", 1, "takes more than"),
        (b"caf\xe9", None, "utf-8"),
    ],
)
def test_a_broken_template_does_not_lose_the_alert(tmp_path, monkeypatch, text, line, cause):
    monkeypatch.setattr(templates, "_MAX_RENDER_CPU_S", 0.1 if "range" in str(text) else 30)
    message = with_templates(tmp_path, body=text)
    (problem,) = message.problems
    assert (Path(problem.file).name, problem.line) == ("body.jinja", line) and cause in problem.message
    assert message.body.startswith("db/backup.sh failed 3 times in a row") and str(problem) in message.body


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("redis://:p@ss/w@host/0 x", "redis://***@host/0 x"),
        ("https://token@github.com/a", "https://***@github.com/a"),
        ("http://host:8080/find?mail=a@b", "http://host:8080/find?mail=a@b"),
        ("ssh me@host: http://host/a@b", "ssh me@host: http://host/a@b"),
    ],
)
def test_credentials_in_urls_are_masked(text, result):
    assert masked(text, []) == result


def test_a_token_that_an_error_quotes_is_masked():
    assert without_parts_of("slack://T0KEN/se%2Bcret", "bad T0KEN or se+cret") == "bad *** or ***"
