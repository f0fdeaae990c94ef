"""Scripts that list their own dependencies (PEP 723)."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from runner.catalog.catalog import Catalog
from runner.engine.command.resolver import Resolver
from runner.model.errors import UserError


def script(project, name, dependency, tags="@schedule manual"):
    block = f'# /// script\n# dependencies = ["{dependency}"]\n# ///\n'
    return project.write(name, f"{block}# @task\n# {tags}\nimport greeting, sys\nprint(greeting.WORD, sys.prefix)\n")


def write_wheel(folder, version, word):
    with zipfile.ZipFile(folder / f"greeting-{version}-py3-none-any.whl", "w") as wheel:
        info = f"greeting-{version}.dist-info"
        wheel.writestr("greeting.py", f"WORD = {word!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture
def wheels(project):
    write_wheel(project.out, "1.0", "hello")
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
    with pytest.raises(UserError, match="need uv, which is not on PATH; install uv"):
        Resolver(listing.settings).resolve(listing.entries["a.py"].spec)


def test_the_installer_sees_none_of_the_runners_settings(project):
    (fake := project.out / "uv").write_text('#!/bin/sh\nenv > "$OUT/seen"; exit 1\n')
    fake.chmod(0o755)
    script(project, "a.py", "greeting")
    project.cli(
        "run", "a", code=1, env=project.env | {"PATH": f"{project.out}:/usr/bin:/bin", "SCRIPTRUNNER_SMTP": "smtp://s"}
    )
    assert [line for line in project.await_lines("seen") if "SCRIPTRUNNER" in line] == []


def test_it_follows_its_lock_file(project, wheels):
    write_wheel(project.out, "2.0", "second")
    write_wheel(project.out, "3.0", "third")
    path = script(project, "a.py", "greeting")
    project.watch()

    def word():
        return project.cli("run", "a").stdout.split()[0]

    def lock(version):
        command = ["uv", "lock", "--quiet", "--script", path, "--upgrade-package", f"greeting=={version}"]
        subprocess.run(command, env=project.env, check=True)

    assert word() == "third"
    lock("1.0")
    assert word() == "hello"
    lock("2.0")
    assert word() == "second"
    (project.tasks / "a.py.lock").unlink()
    assert word() == "third"
    lock("1.0")
    script(project, "a.py", "greeting>1")  # The lock file is out of date now, and uv rewrites it.
    assert word() == "third"


def test_a_deploy_gets_its_own_local_packages_and_a_pruned_release_loses_its_environment(project, wheels):
    def deploy(word):
        (release := project.root / word).mkdir(mode=0o755)
        write_wheel(release, "1.0", word)
        block = '# /// script\n# dependencies = ["greeting"]\n# [tool.uv.sources]\n'
        block += '# greeting = { path = "greeting-1.0-py3-none-any.whl" }\n# ///\n'
        (release / "a.py").write_text(f"{block}# @task\n# @schedule manual\nimport greeting\nprint(greeting.WORD)\n")
        (project.root / "next").symlink_to(release)
        (project.root / "next").replace(project.tasks)
        assert project.cli("run", "a").stdout == f"{word}\n"

    project.tasks.rmdir()
    deploy("one")
    (python,) = project.state.glob("environments/*/bin/python")
    with subprocess.Popen([python, "-c", "input()"], stdin=subprocess.PIPE) as still_running:
        shutil.rmtree(project.root / "one")
        deploy("two")
        assert python.exists()
        still_running.communicate(b"\n")
    project.until(lambda: not project.processes("/environments/"))
    deploy("three")
    assert not python.exists()
    assert len([path for path in (project.state / "environments").iterdir() if path.is_dir()]) == 2
