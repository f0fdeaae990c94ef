"""Listing and cancelling take shortcuts for many jobs at once, which must change no result."""

import json
import os
import random
from contextlib import closing

import pytest

from runner.model.job import Kind
from runner.operations import documents, job_export
from runner.operations.project import Project
from runner.operations.queue import jobs as operations
from runner.operations.team import audit
from runner.store import tasks
from runner.store.queue import job_names, jobs, pipelines, queues
from tests.notify.fake_host import FakeHost

PAYLOADS = [None, "7", '{"user": 7}', '"é😀"', '{\n"a":\t[1]}', '{"password": "hunter22"}', '["é\\\\", "\\"\\n\x7f"]']
PAYLOADS += ['"\\\\xfc \\\\U0001f600 \\u00e9 ü\x85 日本"']
ODDITIES = [
    *[{"key": key} for key in ("k", "k", "é", "token=hunter22")],
    *[{"name": name} for name in ('n"é', "a://u:hunter22@b")],
    {"attempt": 2, "run": 9},
    {"error": "no"},
    {"cursor": '{"token": "hunter22"}'},
    {"state": "failed"},
    {"state": "delayed", "run_at": 2 * 10**12, "key": "k"},
]


@pytest.fixture(params=["sqlite", "postgres"])
def project(request, tmp_path):
    url = request.getfixturevalue("postgres").url if request.param == "postgres" else ""
    with closing(FakeHost(tmp_path, url, os.urandom(4).hex())) as host:
        host.task("a")
        host.task("b")
        yield Project(host.settings, host.state, {}, "alice")


def add(project, task, details):
    db, now = project.state.db, project.state.now()
    plain = jobs.new(tasks.id_named(db, task), Kind.POSTED, now, now, queue="default")
    with db.transaction():
        return list(jobs.add(db, [plain._replace(**each) for each in details]))


def test_the_export_has_the_documents_of_the_listing(project, monkeypatch):
    monkeypatch.setattr(job_export, "LONG_QUEUE", 4)
    monkeypatch.setattr(job_export, "JOBS_PER_READ", 17)
    monkeypatch.setattr(job_export, "READ_AHEAD_FROM", 71)
    rng, now = random.Random(1), project.state.now()

    def details():
        usual = {
            "payload": rng.choice(PAYLOADS),
            "priority": rng.choice([0, 0, 5]),
            "run_at": now - rng.randrange(5) * 700,
        }
        return usual | rng.choice([*ODDITIES, {"queue": "short"}, {"host": "other"}, *[{}] * 10])

    for task in "ab":
        add(project, task, [details() for _ in range(120)])
    depths = operations.lanes(project)
    assert sum(depth.jobs for depth in depths) == 240
    for limit in (3, 70, 10**9):
        texts = list(job_export.texts(project, depths, limit))
        assert list(map(json.loads, texts)) == list(map(documents.job, operations.listed(project, depths, limit)))
        assert all(text.isascii() and text.isprintable() and "hunter22" not in text for text in texts)


def test_the_export_is_whole_if_the_child_that_reads_ahead_dies(project, monkeypatch):
    monkeypatch.setattr(job_export, "JOBS_PER_READ", 17)
    monkeypatch.setattr(job_export, "READ_AHEAD_FROM", 100)
    ids, parent, outlines = add(project, "a", [{"payload": json.dumps("x" * 1000)}] * 150), os.getpid(), queues.outlines

    def dying(db, depth, lane, limit, after):
        if os.getpid() != parent and after and after.id > ids[60]:
            os._exit(1)
        return outlines(db, depth, lane, limit, after)

    monkeypatch.setattr(queues, "outlines", dying)
    assert [json.loads(text)["id"] for text in job_export.texts(project, operations.lanes(project), 999)] == ids


@pytest.mark.parametrize("has_gap", [False, True])
def test_cancelling_many_still_frees_keys_and_names_and_tells_pipelines(project, has_gap):
    db = project.state.db
    keyed, named, parent, *plain, behind = add(
        project, "a", [{"key": "k"}, {"name": "n"}, *[{}] * 151, {"key": "k", "queue": "kept"}]
    )
    [child] = add(project, "b", [{"pipeline": parent, "parent": parent}])
    task = tasks.id_named(db, "a")
    with db.transaction():
        job_names.assign(db, task, {"n": named}, project.state.now() + 60_000)
    spared = [plain.pop(70)] if has_gap else []
    chosen = [keyed, named, parent, *plain]

    assert operations.cancel(project, (), operations.lanes(project), among=set(chosen)) == len(chosen)
    assert operations.ids_in(project, operations.lanes(project, task, "default")) == spared
    assert db.value("SELECT lane FROM jobs WHERE id = ?", (behind,)) == jobs.lane(task, "kept")
    assert not job_names.holders(db, task, ["n"])
    assert pipelines.with_endings(db, 10) == [parent]
    assert audit.entries(project, task, 1)[0].detail == f"{len(chosen)} jobs, from {keyed} to {plain[-1]}"
    assert jobs.get(db, child).state == "ready"
