"""The manual's examples work, and its references say what the code does."""

import re
import subprocess
from pathlib import Path

import pytest

from runner.cli import scriptrunner

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["docs/commands.md", "docs/queue.md", "docs/inputs.md"])
def test_a_console_example_prints_what_it_shows(project, page):
    for script in blocks(page, "sh"):
        project.write(re.search(r"`tasks/(\w+\.sh)`", (ROOT / page).read_text())[1], script)
    (session,) = blocks(page, "console")
    for step in session.split("$ ")[1:]:
        command, _, shown = step.partition("\n")
        done = subprocess.run(command, shell=True, cwd=project.root, env=project.env, capture_output=True, text=True)
        assert done.stdout + (done.stderr if done.returncode else "") == shown, command


def test_the_readmes_script_runs(project):
    project.write("cleanup.py", blocks("README.md", "python")[0])
    assert project.json("check")["tasks"][0]["schedules"] == ["0 3 * * *"]
    assert project.cli("run", "cleanup").stdout == "successful runs so far: 0\n"


@pytest.mark.parametrize(
    ("page", "language", "shown"),
    [("docs/tasks.md", "sh", "backing up, at log level debug\n"), ("docs/schedules.md", "python", "good morning\n")],
)
def test_a_pages_opening_script_runs(project, page, language, shown):
    project.write(f"a.{'py' if language == 'python' else 'sh'}", blocks(page, language)[0])
    assert project.cli("run", "a").stdout == shown


@pytest.mark.parametrize("page", ["docs/environment.md", "docs/secrets.md"])
def test_a_pages_opening_env_file_is_read_and_its_password_is_masked(project, page):
    project.write(".env", blocks(page, "sh")[0])
    project.shell("a.sh", "@schedule manual", 'echo "$DB_PASSWORD"')
    assert project.cli("run", "a").stdout == "***\n"


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_command_is_in_the_reference():
    table = (ROOT / "docs/commands.md").read_text().partition("## All commands")[2].partition("\n## ")[0]
    assert sorted(re.findall(r"^\| `([\w-]+)", table, re.MULTILINE)) == sorted(scriptrunner.commands)


def test_every_variable_is_in_the_reference(project):
    project.shell("a.sh", "@onFile /nowhere/", "env")
    given = set(re.findall(r"^TASK_\w+", project.cli("run", "a").stdout, re.MULTILINE))
    assert set(re.findall(r"TASK_[A-Z_]+", (ROOT / "docs/environment.md").read_text())) == given


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor
