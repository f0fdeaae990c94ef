"""Alerts through the installed command."""

import os
import subprocess
import sys
from pathlib import Path

from runner.catalog.catalog import Catalog
from runner.notify import validation


def problems(project):
    found = validation.problems(Catalog({"tasks": str(project.tasks), "state": str(project.root / "state")}).scan())
    return [(Path(problem.file).name, problem.line, problem.message) for problem in found]


def test_watch_alerts_pings_and_mails_without_loading_what_that_takes(project, web, other_web, sendmail):
    project.write("scriptrunner.toml", f'notify = "{web.url}"')
    project.write("crontab", "MAILTO=ops@example.org\n@reboot echo booted\n")
    project.write(".env", "KEY=sesame\n")
    project.shell("a.sh", "@schedule manual @secret KEY", "echo no $KEY >&2; exit 3")
    project.shell("b.sh", f"@schedule manual @ping http://{other_web.address}/p")
    runner = project.watch()
    project.cli("run", "b")
    project.cli("run", "a", code=3)
    project.shell("b.sh", "@shedule manual")
    project.until(lambda: all(text in str(web.messages) for text in ("a.sh failed: no ***", "@shedule")))
    project.until(lambda: len(other_web.taken) == 2 and sendmail.calls)
    assert other_web.paths == ["/p/start", "/p"]
    assert [message.get_content() for _, message in sendmail.calls] == ["booted\n"]
    if sys.platform == "linux":
        assert "markupsafe" not in Path(f"/proc/{runner.pid}/maps").read_text()
    runner.stop()


def test_an_alert_outlasts_a_killed_runner_and_a_server_that_is_down(project, web):
    web.status = 500
    project.write("scriptrunner.toml", f'notify = "json://me:hunter2@{web.address}"')
    project.shell("a.sh", "@sleepAfterError 1h", "exit 1")
    runner = project.watch()
    runner.logged(f"cannot send to json://{web.address}")
    runner.kill()
    project.until(lambda: not any("runner.notify.delivery" in process.cmdline() for process in project.processes()))
    web.status = 200
    project.watch()
    project.until(lambda: web.taken)
    assert web.titles == ["a.sh failed"] and "hunter2" not in runner.log


def test_overlapping_ticks_send_one_alert_before_they_exit(project, web):
    project.shell("a.sh", f"@schedule asap @notify {web.url}", "test -e $OUT/well")
    for tick in [project.start("tick") for _ in range(3)]:
        tick.wait()
    assert web.titles == ["a.sh failed"]
    (project.out / "well").touch()
    project.cli("tick")
    assert web.titles == ["a.sh failed", "a.sh recovered"]


def test_run_sends_for_itself_where_no_runner_is_up(project, web):
    project.shell("a.sh", f"@schedule manual @ping http://{web.address}/p", "exit 3")
    project.cli("run", "a", code=3)
    assert web.paths == ["/p/start", "/p/fail"]


def test_a_test_alert_goes_every_way_and_says_which_failed(project, web, other_web, sendmail):
    project.write("crontab", f"MAILTO=ops\n# @ping http://{web.address}/key\n@daily backup\n")
    assert "nowhere to go" in project.cli("test-alert", code=1).stderr
    project.write("scriptrunner.toml", f'notify = ["json://me:hunter2@{other_web.address}", "{web.url}"]')
    other_web.status = 401
    done = project.cli("test-alert", "backup", code=1)
    assert done.stdout.splitlines() == [f"sent to {kind}://{web.address}/***" for kind in ("json", "http")] + [
        "sent to ops"
    ]
    assert done.stderr.startswith(f"cannot send to json://{other_web.address}") and "hunter2" not in done.stderr
    assert (web.paths, len(sendmail.calls)) == (["/hook", "/key/log"], 1)
    other_web.status = 200
    project.cli("test-alert")
    assert other_web.titles == ["Test alert"]


def test_check_names_what_would_keep_alerts_from_arriving(project):
    project.write("scriptrunner.toml", 'alert_templates = "_alerts"\nnotify = "nosuch://hunter2"\nsmtp = "imap://x"')
    project.write("_alerts/title.jinja", "{% if alerts[0].kind == 'fixed' %}\n{{ typo }}{% endif %}")
    project.write("crontab", "# mine\nMAILTO=-oQ\n@daily one\n@daily two\n")
    project.shell("a.sh", "@every 1h @notify tgram://hunter2")
    found = project.json("check", code=1)["problems"]
    assert sorted((os.path.basename(problem["file"]), problem["line"]) for problem in found) == [
        ("a.sh", 4), ("crontab", 2), ("scriptrunner.toml", 2), ("scriptrunner.toml", 3), ("title.jinja", 2),
    ]  # fmt: skip
    assert "hunter2" not in str(found)


def test_mailto_needs_sendmail_or_smtp(project, monkeypatch):
    project.write("crontab", '@daily one\nMAILTO=ops\n@daily two\nMAILTO=""\n@daily three\n')
    assert problems(project) == []
    monkeypatch.setenv("PATH", str(project.out))
    ((file, line, message),) = problems(project)
    assert (file, line) == ("crontab", 2) and "no sendmail" in message
    project.write("scriptrunner.toml", 'smtp = "smtp://mail.example.org"')
    assert problems(project) == []


def test_the_runner_and_check_import_nothing_that_only_sending_needs():
    code = "import sys, runner.notify.outbox, runner.notify.rules, runner.notify.validation; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "runner.notify.monitor" in loaded and not {"apprise", "jinja2", "smtplib", "ssl", "email"} & set(loaded)


def test_a_failure_that_a_command_without_the_runners_variables_records_is_told(project, web):
    fail = "until [ -e $OUT/go ]; do sleep 0.02; done; echo no disk >&2; exit 3"
    project.shell("a.sh", "@sleepAfterError 1h @stopWait 0", fail)
    project.shell("retried.sh", "@retries 1 @retryDelay 1h @stopWait 0", fail)
    env = project.env | {"SCRIPTRUNNER_NOTIFY": web.url}
    runner = project.watch(env=env)
    project.until(lambda: len([run for run in project.runs(status="running") if run["started_at"]]) == 2)
    runner.stop()
    (project.out / "go").touch()
    project.until(lambda: len(project.runs(status="failed")) == 2)
    project.watch(env=env)
    project.until(lambda: web.taken)
    assert web.titles == ["a.sh failed"] and "no disk" in web.messages[0]["message"]
