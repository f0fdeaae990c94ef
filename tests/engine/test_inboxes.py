"""What an inbox does where a test cannot arrange the real thing: hanging mounts, other users' files, a week's time."""

import os
import threading
import time
from contextlib import closing

import pytest

from runner.catalog.catalog import Catalog
from runner.catalog.scan import arrivals
from runner.catalog.scan.arrivals import Arrivals
from runner.engine.events import Fault
from runner.engine.inboxes import inboxes, intake
from runner.engine.loop import Engine
from runner.engine.mode import RECORD_ONLY
from runner.model.seen_file import FileVersion
from runner.model.task import Origin, Source, Task, TaskSpec
from runner.store import seen_files
from runner.store.queue import queues
from runner.store.state import State
from tests.harness import wait_for

TASK = Task(1, TaskSpec("a", Source(Origin.SCRIPT, "/", "/a")))


@pytest.fixture
def state(tmp_path):
    made = State(str(tmp_path / "state"))
    yield made
    made.db.close()


def job_count(state):
    return sum(depth.jobs for depth in queues.depths(state.db))


def test_an_inbox_that_hangs_is_reported_and_holds_up_no_other(project, state, monkeypatch):
    for name in ("hung", "sound"):
        (project.root / name).mkdir()
        (project.root / name / "file").touch()
        project.shell(f"{name}.sh", f"@onFile ../{name}/")
    catalog, answers, scandir, faults = Catalog({"tasks": str(project.tasks)}), threading.Event(), os.scandir, []

    def hanging_scandir(path):
        if path == str(project.root / "hung"):
            answers.wait()
        return scandir(path)

    monkeypatch.setattr(os, "scandir", hanging_scandir)
    monkeypatch.setattr(inboxes, "HUNG_AFTER_S", 0.5)
    with closing(Engine(state, catalog.settings)) as engine:
        engine.events.subscribe(Fault, lambda fault: faults.append(str(fault.error)))
        engine.offer(catalog.scan())
        (service := inboxes.Inboxes(engine)).start()
        try:
            wait_for(lambda: engine.step(RECORD_ONLY) and job_count(state) and any("hung/*" in f for f in faults))
            assert job_count(state) == 1
            wait_for(lambda: not service.are_catching_up)
        finally:
            answers.set()
        wait_for(lambda: job_count(state) == 2)
        service.stop()


@pytest.mark.parametrize(
    ("event_says_open", "age", "left"),
    [(None, 0, 1), (None, 4, 6), (None, 10, 0), (False, 1, 0), (True, 60, None), (True, 3600, 0)],
)
def test_where_the_system_cannot_tell_events_and_quiet_decide(tmp_path, monkeypatch, event_says_open, age, left):
    (path := tmp_path / "file").touch()
    monkeypatch.setattr(arrivals, "is_open_for_writing", lambda _: None)
    monkeypatch.setattr(time, "time", lambda: path.stat().st_ctime + age)
    (files := Arrivals()).note_event(str(path), event_says_open)
    files.start_look()
    assert files.seconds_left(str(path), path.stat()) == pytest.approx(left, abs=0.001)


def test_a_mount_that_returns_with_other_inodes_and_device_gives_no_job(state):
    intake.take(state, TASK, {"/in/a": FileVersion(1, 2, 3, "inode 7", 1)})
    intake.note_gone(state, TASK, [intake.key_of("/in/a")])
    intake.take(state, TASK, {"/in/a": FileVersion(1, 2, 3, "inode 8", 2)})
    assert job_count(state) == 1


def test_missing_files_are_forgotten_only_where_new_ones_arrive(state, monkeypatch):
    old = {"/local/a": FileVersion(1, 2, 3, "7", 1), "/mount/a": FileVersion(1, 2, 3, "7", 2)}
    keys = list(map(intake.key_of, old))
    intake.take(state, TASK, old)
    intake.note_gone(state, TASK, keys)
    monkeypatch.setattr(intake, "KEEP_GONE_MS", -1000)
    intake.take(state, TASK, {"/local/b": FileVersion(4, 5, 6, "8", 1)})
    assert [file.key for file in seen_files.with_keys(state.db, TASK.id, keys)] == keys[1:]


def test_a_files_job_is_not_stored_without_its_record(state, monkeypatch):
    monkeypatch.setattr(seen_files, "save", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        intake.take(state, TASK, {"/in/a": FileVersion(1, 2, 3, "7", 1)})
    assert job_count(state) == 0
