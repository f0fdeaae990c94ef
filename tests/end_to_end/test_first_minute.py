"""What a newcomer meets first. CI also runs this file against the built wheel, outside the checkout."""

import re
import shutil
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

SAMPLES = Path(__file__).parents[2] / "sample_tasks"


def test_the_samples_run_and_the_dashboard_shows_them(project):
    project.forks_commands = False
    shutil.copytree(SAMPLES, project.tasks, dirs_exist_ok=True)
    project.cli("check")
    runner = project.watch("--web", 0)
    for task in project.json("list"):
        if not (task["listener"] or task["loop"] or "queue" in task["when"] or task["name"].startswith("backup/")):
            project.until(lambda name=task["name"]: project.cli("run", name, code=None).returncode == 0)
    project.cli("run", "backup/dump")
    project.await_runs("backup/verify", "succeeded")
    project.await_runs("statements/write", "succeeded", 20)
    assert project.runs(status="failed") == []

    runner.logged("dashboard: ")
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    page = browser.open(project.cli("login").stdout.strip())
    html = page.read().decode()
    assert "disk_use.sh" in html
    assets = re.findall(r'(?:href|src)="([^"]+\.(?:css|js)[^"]*)"', html)
    assert assets and all(browser.open(urljoin(page.url, asset)).read() for asset in assets)


def test_the_templates_are_installed(project):
    project.forks_commands = False
    project.cli("new", "hello")
    assert project.cli("run", "hello").stdout == "successful runs so far: 0\n"
    assert "KillMode=process" in project.cli("service").stdout
