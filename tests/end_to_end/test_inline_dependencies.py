"""Scripts that list their own dependencies (PEP 723)."""

import sys
import zipfile

import pytest

from runner.catalog.folder import Catalog
from runner.engine.programs import Programs
from runner.model.errors import Refused


def script(project, name, dependency, tags="@schedule manual"):
    block = f'# /// script\n# dependencies = ["{dependency}"]\n# ///\n'
    return project.write(name, f"{block}# @task\n# {tags}\nimport greeting, sys\nprint(greeting.WORD, sys.prefix)\n")


@pytest.fixture
def wheels(project):
    with zipfile.ZipFile(project.out / "greeting-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "WORD = 'hello'")
        wheel.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        wheel.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.0.dist-info/RECORD", "")
    project.env |= {"UV_FIND_LINKS": str(project.out), "UV_OFFLINE": "1"}


def test_it_runs_in_an_environment_of_its_own_that_is_kept(project, wheels):
    script(project, "a.py", "greeting")
    first = project.cli("run", "a").stdout
    assert first.startswith(f"hello {project.state}/environments/")
    next(project.out.glob("*.whl")).unlink()
    project.watch()
    assert [project.cli("run", "a").stdout for _ in range(2)] == [first] * 2


def test_a_dependency_that_cannot_be_had_fails_that_task_alone(project, wheels):
    script(project, "bad.py", "no-such-thing", "@schedule asap")
    script(project, "good.py", "greeting", "@schedule asap")
    project.cli("tick", code=1)
    runs = {run["task"]: run for run in project.runs()}
    assert runs["good.py"]["status"] == "succeeded"
    assert "uv could not install" in runs["bad.py"]["reason"] and "no-such-thing" in runs["bad.py"]["reason"]


def test_without_uv_it_says_so(project, monkeypatch):
    script(project, "a.py", "greeting")
    listing = Catalog({"tasks": str(project.tasks), "state": str(project.root / "state")}).scan()
    monkeypatch.setenv("PATH", str(project.out))
    monkeypatch.setattr(sys, "executable", str(project.out / "python"))
    with pytest.raises(Refused, match="need uv, which is not on PATH; install uv"):
        Programs(listing.settings).resolve(listing.entries["a.py"].spec)


def test_the_installer_sees_none_of_the_runners_settings(project):
    (fake := project.out / "uv").write_text('#!/bin/sh\nenv > "$OUT/seen"; exit 1\n')
    fake.chmod(0o755)
    script(project, "a.py", "greeting")
    project.cli(
        "run", "a", code=1, env=project.env | {"PATH": f"{project.out}:/usr/bin:/bin", "SCRIPTRUNNER_SMTP": "smtp://s"}
    )
    assert [line for line in project.await_lines("seen") if "SCRIPTRUNNER" in line] == []
