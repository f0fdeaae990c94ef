import errno
import os
import shutil
import subprocess
import sys
import time

import pytest
from watchdog.observers import Observer

from runner.catalog import watcher
from runner.catalog.scan import fs_events
from runner.catalog.watcher import Watcher


def task(title):
    return f"#!/bin/sh\n# @task {title}\n"


class Watching:
    def __init__(self, catalog):
        self.listings = [catalog.scan()]
        self.watcher = Watcher(catalog, self.listings.append, lambda error: error and print(repr(error)))

    def history(self):
        return [{name: entry.spec.title for name, entry in listing.entries.items()} for listing in self.listings]

    def until(self, condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline, self.history()
            time.sleep(0.005)

    def shows(self, titles):
        self.until(lambda: self.history()[-1] == titles)


@pytest.fixture(params=["single watches", "recursive watches"])
def watch(folder, request, monkeypatch):
    """The rescans are too rare to help, unless a test asks for them."""
    if request.param == "recursive watches":
        monkeypatch.setattr(fs_events, "MAX_SINGLE_WATCHES", 0)
    started = []

    def start(before_start=lambda: None, **flags):
        started.append(Watching(folder.catalog(**{"rescan_tasks": "1h", "rescan_others": "1h", **flags})))
        before_start()
        started[-1].watcher.start()
        return started[-1]

    yield start
    for watching in started:
        watching.watcher.stop()


def swap(link, target):
    os.symlink(target, f"{link}.tmp")
    os.replace(f"{link}.tmp", link)


def test_add_edit_rename_and_delete(folder, watch):
    watching = watch(lambda: folder.write("a.sh", task("one")))
    watching.shows({"a.sh": "one"})
    subprocess.run(["sed", "-i.bak", "s/one/two/", folder.path / "a.sh"], check=True)
    watching.shows({"a.sh": "two"})
    folder.write(".a.sh.Xy12", task("three")).rename(folder.path / "a.sh")
    watching.shows({"a.sh": "three"})
    (folder.path / "a.sh").rename(folder.path / "b.sh")
    watching.shows({"b.sh": "three"})
    assert {} not in watching.history()[1:]
    (folder.path / "b.sh").rename(folder.path / "../b.sh")
    watching.shows({})


def test_folders_that_come_move_and_return(folder, watch):
    watching = watch()
    folder.write("x/y/a.sh", task("one"))
    watching.shows({"x/y/a.sh": "one"})
    (folder.path / "x").rename(folder.path / "z")
    watching.shows({"z/y/a.sh": "one"})
    shutil.rmtree(folder.path / "z")
    for title in ("two", "three"):
        folder.write("z/y/a.sh", task(title))
        watching.shows({"z/y/a.sh": title})


@pytest.mark.skipif(sys.platform != "linux", reason="only inotify tells when a file is closed")
def test_a_half_written_file_is_not_listed(folder, watch):
    folder.write("old.sh", task("old"))
    watching = watch()
    with open(folder.path / "old.sh", "w") as old, open(folder.path / "new.sh", "w") as new:
        for file in (old, new):
            print("# @task", file=file, flush=True)
        folder.write("marker.sh", task("one"))
        watching.until(lambda: "marker.sh" in watching.history()[-1])
        watching.watcher.recheck()
        folder.write("marker.sh", task("two"))
        watching.shows({"marker.sh": "two", "old.sh": "old"})
        for file in (old, new):
            print("# @schedule daily", file=file)
    watching.shows({"marker.sh": "two", "old.sh": "old.sh", "new.sh": "new.sh"})
    assert not watching.listings[-1].entries["new.sh"].spec.is_loop


def test_a_swapped_release(folder, watch, tmp_path):
    for release in ("one", "two"):
        folder.write(f"../{release}/tasks/a.sh", task(release))
    swap(tmp_path / "current", "one")
    watching = watch(tasks=str(tmp_path / "current/tasks"))
    swap(tmp_path / "current", "two")
    watching.shows({"a.sh": "two"})
    folder.write("../two/tasks/a.sh", task("edited"))
    watching.shows({"a.sh": "edited"})


def test_a_config_map_and_a_linked_file(folder, watch):
    for version in ("one", "two"):
        folder.write(f"..{version}/a.sh", task(version))
    swap(folder.path / "..data", "..one")
    swap(folder.path / "a.sh", "..data/a.sh")
    swap(folder.path / "b.sh", folder.write("../elsewhere/b.sh", task("far")))
    watching = watch()
    swap(folder.path / "..data", "..two")
    watching.shows({"a.sh": "two", "b.sh": "far"})
    folder.write("../elsewhere/b.sh", task("edited"))
    watching.shows({"a.sh": "two", "b.sh": "edited"})


def test_a_folder_that_vanishes(folder, watch, tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "MISSING_FOLDER_GRACE_S", 60)
    folder.write("a.sh", task("one"))
    watching = watch()
    folder.path.rename(tmp_path / "away")
    watching.until(lambda: watching.watcher._missing_since)
    folder.write("../new/a.sh", task("two")).parent.rename(folder.path)
    watching.shows({"a.sh": "two"})
    assert {} not in watching.history()
    monkeypatch.setattr(watcher, "MISSING_FOLDER_GRACE_S", 0)
    shutil.rmtree(folder.path)
    watching.until(lambda: "no such task folder" in str(watching.listings[-1].problems))
    folder.write("a.sh", task("three"))
    watching.shows({"a.sh": "three"})


def test_settings_are_watched_and_only_changes_are_told(folder, watch):
    watching = watch()
    watching.watcher.recheck()
    folder.write("../new.toml", '[tasks.a]\ncommand = "true"\n').rename(folder.path / "scriptrunner.toml")
    watching.shows({"a": "a"})
    assert len(watching.listings) == 2


def test_without_inotify_watches_it_polls_and_recovers(folder, watch, monkeypatch):
    def exhausted(*arguments, **options):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    monkeypatch.setattr(watcher, "FALLBACK_POLL_S", 0.05)
    with monkeypatch.context() as patch:
        patch.setattr(Observer, "schedule", exhausted)
        watching = watch()
        for title in ("one", "two"):
            folder.write("a.sh", task(title))
            watching.shows({"a.sh": title})
        assert "max_user_watches" in watching.listings[-1].warnings[0].message
    watching.until(lambda: not watching.listings[-1].warnings)
    folder.write("a.sh", task("three"))
    watching.shows({"a.sh": "three"})


@pytest.mark.parametrize("rescan", ["rescan_tasks", "rescan_others", None])
def test_an_edit_without_an_event_is_found_by_a_rescan_or_a_recheck(folder, watch, monkeypatch, rescan):
    monkeypatch.setattr(fs_events._Handler, "dispatch", lambda *arguments: None)
    watching = watch(**{rescan: "100ms"} if rescan else {})
    for title in ("one", "two", "three"):
        path = folder.write("a.sh", task(title))
        if not rescan:
            watching.watcher.recheck(str(path))
        watching.shows({"a.sh": title})
