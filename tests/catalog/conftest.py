import os
import textwrap

import pytest

from runner.catalog.catalog import Catalog
from runner.catalog.sources import system_cron


class TaskFolder:
    """A scratch ./tasks."""

    def __init__(self, path):
        self.path = path

    def write(self, name, content, mode=0o644):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        path.chmod(mode)
        return path

    def catalog(self, **flags):
        return Catalog({"tasks": str(self.path), **flags})

    def scan(self, **flags):
        return self.catalog(**flags).scan()

    def entry(self, content, name="job.sh"):
        self.write(name, content)
        listing = self.scan()
        assert name in listing.entries, (listing.problems, listing.ignored)
        return listing.entries[name]

    def write_tasks_of_examples(self):
        """Those that the tags' examples name."""
        self.write("backup.sh", "# @task\n")
        for name in ("a.sh", "b.sh"):
            self.write(name, f"# @task {name}\n# @after backup\n")

    def spec(self, content, name="job.sh"):
        entry = self.entry(content, name)
        assert entry.problems == ()
        return entry.spec

    def tagged(self, *tags):
        return self.entry("".join(f"# {tag}\n" for tag in ("@task", *tags)) + "true\n")

    def problems(self, **flags):
        listing = self.scan(**flags)
        of_entries = [problem for entry in listing.entries.values() for problem in entry.problems]
        return [str(problem) for problem in (*listing.problems, *of_entries)]

    def ignored(self):
        return {item.file.removeprefix("tasks/"): item.reason for item in self.scan().ignored}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("SCRIPTRUNNER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(system_cron, "ETC", str(tmp_path / "etc"))
    monkeypatch.setattr(system_cron, "SPOOLS", (str(tmp_path / "spool"),))
    monkeypatch.chdir(tmp_path)
    mask = os.umask(0o022)
    (tmp_path / "tasks").mkdir()
    yield TaskFolder(tmp_path / "tasks")
    os.umask(mask)
