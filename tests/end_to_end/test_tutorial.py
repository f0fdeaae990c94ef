"""Follows docs/tutorial.md step by step. Only the dashboard's port and the ntfy server are replaced."""

import re
import signal
import subprocess
from contextlib import closing
from pathlib import Path

from tests.notify.servers import Web

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
STEP = re.compile(r"`tasks/(?P<file>[\w.]+)`:\n\n```\w+\n(?P<text>.*?)```|```console\n(?P<session>.*?)```", re.DOTALL)


def type_command(project, command, shown):
    """In the output that the page shows, `...` stands for any text."""
    if command.startswith("scriptrunner watch"):
        project.watch(*command.replace("8080", "0").split()[2:])
        return
    done = subprocess.run(
        command, shell=True, cwd=project.root, env=project.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    pattern = ".*".join(map(re.escape, shown.split("..."))).replace("8080", r"\d+")
    assert re.fullmatch(pattern, done.stdout.decode(), re.DOTALL), (command, done.stdout)


def test_the_tutorial_ends_with_its_alerts_delivered(project):
    with closing(Web()) as ntfy:
        ntfy.answer = b"{}"
        local_url = f"ntfy://{ntfy.address}/topic?mode=private"
        for section in TUTORIAL.replace("ntfys://ntfy.sh/YOUR-TOPIC", local_url).split("\n## "):
            for step in STEP.finditer(section):
                if step["file"]:
                    project.write(step["file"], step["text"]).chmod(0o644)
                for entry in (step["session"] or "").split("$ ")[1:]:
                    type_command(project, *entry.split("\n", 1))
            for title in re.findall(r'he alert "(.*?)"', section):
                project.until(lambda title=title: title in ntfy.titles)
        test, failed, recovered = ntfy.messages
    assert "Test alert" in test["title"] and "recovered" in recovered["title"]
    assert "Cannot stat" in failed["message"]
    assert (project.root / "notes.tar.gz").exists()
    (runner,) = project.runners
    runner.signal(signal.SIGINT)
    assert runner.wait() == 0
