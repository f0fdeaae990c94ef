"""What the runner's log holds, and what it must not."""

import json
import os
import pty
import select
from datetime import datetime
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from runner.model.settings import Settings
from runner.runtime import async_writer
from runner.runtime.log import Log


def timed_lines(text):
    lines = [json.loads(line) for line in text.splitlines()]
    assert all(datetime.fromisoformat(line["time"]).tzinfo for line in lines)
    return lines


def test_login_prints_the_link_that_the_log_lacks(project):
    assert "no runner is up" in project.cli("login", code=1).stderr
    runner = project.watch("--web", 0)
    runner.logged("scriptrunner login")
    link = project.cli("login").stdout.strip()
    assert build_opener(ProxyHandler({}), HTTPCookieProcessor()).open(link).status == 200
    assert link.partition("token=")[2] not in runner.log
    runner.kill()
    project.watch()
    assert "serves no dashboard" in project.cli("login", code=1).stderr


def test_a_terminal_is_shown_the_link(project):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0), open(terminal, "wb"):
        project.watch("--web", 0, stdout=terminal)
        link, shown = project.cli("login").stdout.strip().encode(), bytearray()

        def has_the_link():
            shown.extend(os.read(screen, 65536) if select.select([screen], [], [], 0)[0] else b"")
            return link in shown

        project.until(has_the_link)


def test_every_json_line_has_a_time(project):
    project.shell("a.sh", "@sleepAfter 1h", "echo hello")
    runner = project.watch("--web", 0, "--log-format", "json", "--passthrough")
    for text in ("succeeded", "dashboard: "):
        runner.logged(text)
    (fatal,) = timed_lines(project.cli("watch", "--log-format", "json", code=1).stderr)
    assert fatal["level"] == "error" and "is in use by" in fatal["message"]
    runner.stop()
    assert "hello" in [line.get("output") for line in timed_lines(runner.log)]


def test_a_fatal_error_takes_its_format_from_the_settings_file(project):
    project.write("scriptrunner.toml", 'log_format = "json"\nlog_file = "scriptrunner.toml/log"\n')
    for command in ("watch", "tick"):
        (fatal,) = timed_lines(project.cli(command, code=1).stderr)
        assert fatal["level"] == "error" and "change the `log_file` setting" in fatal["message"]


def test_the_note_on_dropped_output_is_json_too(capfd, monkeypatch):
    log = Log(Settings("", "", log_format="json"))
    with monkeypatch.context() as patch:
        patch.setattr(async_writer, "_MAX_BUFFERED_BYTES", -1)
        log.announce("dropped")
    log.announce("kept")
    log.close()
    note, kept = timed_lines(capfd.readouterr().out)
    assert "were not shown" in note["message"] and kept["message"] == "kept"
