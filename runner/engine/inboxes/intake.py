"""Stores a job for each new file, together with the record that keeps the file from being taken again.

Where hosts share a database, nothing says whether they also share the folder. So a file's job is tied to the host that
found it. Another host that sees the same file adds no job, and takes that one over if its host goes down.
"""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Mapping

from runner.model.hashes import blake2b
from runner.model.host import EACH_HOST
from runner.model.job import DEFAULT_QUEUE, Kind
from runner.model.seen_file import FILE_KEY, FileVersion, SeenFile, already_taken
from runner.model.task import Task
from runner.store import hosts, seen_files, tasks
from runner.store.queue import jobs, queues
from runner.store.state import State

KEEP_GONE_MS = 7 * 86_400_000


def key_of(path: str) -> str:
    return blake2b(os.fsencode(path), digest_size=16).hexdigest()


def take(state: State, task: Task, found: Mapping[str, FileVersion]) -> None:
    """The files, by path, are complete. Their jobs are stored in this order."""
    db, host, paths = state.db, state.host, {key_of(path): path for path in found}
    with db.transaction():
        list(tasks.lock(db, [task.id]))  # So that hosts that find the same file decide one after the other.
        seen = defaultdict(list)
        for file in seen_files.with_keys(db, task.id, paths):
            if file.host == host or task.spec.host != EACH_HOST:
                seen[file.key].append(file)
        job_ids = {key: old.job for key, path in paths.items() if (old := already_taken(found[path], seen[key]))}
        if new := [key for key in paths if key not in job_ids]:
            now, queue = state.now(), task.spec.queue or DEFAULT_QUEUE
            job = jobs.new(task.id, Kind.POSTED, now, now, queue=queue, host=host if db.shared else "")
            job = job._replace(priority=task.spec.priority)
            added = jobs.add(db, [job._replace(payload=json.dumps({FILE_KEY: paths[key]})) for key in new])
            job_ids |= zip(new, added, strict=True)
            # Only a new file shows that its file system is mounted, and so that the missing ones are really gone.
            seen_files.forget_gone(db, task.id, host, {found[paths[key]].device for key in new}, now - KEEP_GONE_MS)
        seen_files.save(db, task.id, [SeenFile(key, host, found[path], job_ids[key]) for key, path in paths.items()])
    if new:
        state.wake()


def note_gone(state: State, task: Task, keys: Collection[str]) -> None:
    with state.db.transaction(durable=False):
        seen_files.mark_gone(state.db, task.id, state.host, keys, state.now())


def take_over(state: State, task: Task) -> None:
    """From each host that is down, the waiting jobs of the files that this host sees too."""
    db, now = state.db, state.now()
    if not db.shared or task.spec.host == EACH_HOST:
        return
    down = {lease.host for lease in hosts.leases(db) if lease.free < 0 or lease.seen_at + lease.term < now}
    down.discard(state.host)
    for other in down and down & {host for depth in queues.depths(db, task.id) for host in depth.hosts}:
        with db.transaction(durable=False):
            moved = seen_files.take_over_jobs(db, task.id, state.host, other)
        if moved:
            state.wake()
