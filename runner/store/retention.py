"""Deletes old history. It reads outside transactions and deletes in small ones, so that runs are not held up."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from runner.model.settings import Settings
from runner.store import hosts
from runner.store.backends.database import Database, id_list
from runner.store.queue import pipelines, rates
from runner.store.records import runs
from runner.store.team import audit

_DAY_MS = 86_400_000
KEEP_WITHOUT_RUN_MS = 7 * _DAY_MS  # For a job that finished before it ever ran, unless `keep_for` is shorter.
_TIMEOUT_S = 600  # It adds up whole tables.
_BATCH_RUNS = 500
_BATCH_BYTES = 10_000_000
_PAYLOAD_SIZE = "COALESCE(SUM(length(payload)), 0)"  # Finished jobs' payloads count as output.


class _Needed(NamedTuple):
    """What unfinished pipelines still need, which is kept beyond the limits."""

    last_run: int  # Later runs may belong to pipelines that began after `jobs` was read.
    jobs: set[int]


def prune(db: Database, settings: Settings, now: int) -> Iterator[None]:
    """Yields after each transaction, where the caller may pause or stop."""
    db.timeout_s = _TIMEOUT_S
    with db.write(durable=False):
        now = _trusted_time(db, now, max(settings.keep_for // 4, _DAY_MS))
    cutoff = now - settings.keep_for
    sizes = Counter[int](dict(db.all("SELECT task, SUM(length(data)) FROM output JOIN runs ON id = run GROUP BY task")))
    sizes.update(dict(db.all(f"SELECT task, {_PAYLOAD_SIZE} FROM jobs WHERE lane IS NULL AND run > 0 GROUP BY task")))
    allowance = _fair_share(sorted(sizes.values()), settings.keep_output)
    needed = _Needed(db.value("SELECT MAX(id) FROM runs") or 0, pipelines.jobs_still_needed(db))
    for task, count, oldest in db.all("SELECT task, COUNT(*), MIN(id) FROM runs GROUP BY task"):
        extra_runs, extra_bytes = count - settings.keep_runs, sizes.get(task, 0) - allowance
        if extra_runs > 0 or extra_bytes > 0 or _ended_before(db, oldest, cutoff):
            yield from _prune_task(db, task, cutoff, extra_runs, extra_bytes, needed)
    while expired := db.all("SELECT task, name FROM job_names WHERE expires_at <= ? LIMIT ?", (now, _BATCH_RUNS)):
        with db.transaction(durable=False):
            db.many(f"DELETE FROM job_names WHERE task = ? AND name = ? AND expires_at + 0 <= {now:d}", expired)
        yield
    without_run = f"""SELECT id FROM jobs WHERE id > ? AND lane IS NULL AND run IS NULL AND queued_at < ?
        AND NOT EXISTS ({runs.OF_THIS_JOB}) ORDER BY id LIMIT ?"""
    old = [0]
    while old := list(db.values(without_run, (old[-1], max(cutoff, now - KEEP_WITHOUT_RUN_MS), _BATCH_RUNS))):
        with db.transaction(durable=False):
            db.run(f"DELETE FROM jobs WHERE id IN {id_list(set(old) - needed.jobs)}")
        yield
    for entries in _in_batches(audit.surplus(db, now, settings.keep_for)):
        with db.transaction(durable=False):
            audit.delete(db, entries)
        yield
    with db.transaction(durable=False):
        rates.forget_unused(db, now)
    if db.shared:
        with db.write():
            _forget_hosts(db, min(cutoff, now - _DAY_MS))
    while db.shrink():
        yield


def _in_batches(ids: list[int]) -> Iterator[list[int]]:
    return (ids[first : first + _BATCH_RUNS] for first in range(0, len(ids), _BATCH_RUNS))


def _trusted_time(db: Database, now: int, span: int) -> int:
    """The time to measure ages from. If the clock jumps ahead by over `span`, the old time is used for `span` more.

    So a wrong clock does not wipe the history.
    """
    last = db.counter("pruned_at")
    db.set_counter("pruned_at", now)
    if last and now - last > span:
        db.set_counter("jumped_from", last)
        db.set_counter("jumped_to", now)
    jumped_to = db.counter("jumped_to")
    return db.counter("jumped_from") if jumped_to and 0 <= now - jumped_to < span else now


def _fair_share(sizes: list[int], limit: int) -> int:
    """The most that any one task may keep, so that a noisy task costs the quiet ones none of their output."""
    for index, size in enumerate(sizes):
        if size > (share := limit // (len(sizes) - index)):
            return share
        limit -= size
    return sizes[-1] if sizes else 0


def _ended_before(db: Database, run: int, cutoff: int) -> bool:
    return bool(db.all("SELECT 1 FROM runs WHERE id = ? AND COALESCE(ended_at, 0) < ?", (run, cutoff)))


def _prune_task(
    db: Database, task: int, cutoff: int, extra_runs: int, extra_bytes: int, needed: _Needed
) -> Iterator[None]:
    after, finished = 0, False
    while not finished:
        rows = db.all(
            f"""SELECT id, ended_at, (SELECT COALESCE(SUM(length(data)), 0) FROM output WHERE run = id) +
            (SELECT {_PAYLOAD_SIZE} FROM jobs WHERE id = runs.job AND run = runs.id AND lane IS NULL),
            (SELECT id FROM jobs WHERE id = runs.job AND COALESCE(run, runs.id) = runs.id) AS its_job FROM runs
            WHERE task = ? AND id > ? AND id <= ? AND status <> 'running' ORDER BY id LIMIT ?""",
            (task, after, needed.last_run, _BATCH_RUNS),
        )
        kept = db.all("SELECT last_run, last_success, last_failure FROM tasks WHERE id = ?", (task,))[0]
        to_delete, freed, finished = [], 0, not rows
        for after, ended_at, size, job in rows:
            if after in kept:
                continue
            finished = extra_runs <= 0 and extra_bytes <= 0 and ended_at >= cutoff
            if finished:
                break
            if job not in needed.jobs:
                to_delete.append(after)
            extra_runs, extra_bytes, freed = extra_runs - 1, extra_bytes - size, freed + size
            if freed >= _BATCH_BYTES:
                break
        if to_delete:
            with db.transaction(durable=False):
                runs.delete(db, to_delete)
            yield


def _forget_hosts(db: Database, cutoff: int) -> None:
    """Not one that still holds a slot. Only the user can say that its run has ended, with `hosts forget`."""
    silent = "SELECT id FROM hosts WHERE seen_at > 0 AND seen_at < ?"
    if gone := list(db.values(f"{silent} AND forgotten = 0 AND id NOT IN (SELECT host FROM slots)", (cutoff,))):
        hosts.forget(db, gone, cutoff)
    # The jobs that they had prefetched went to other hosts, and these claims were kept in case they reported on them.
    unstarted = "claim IS NOT NULL AND claim = 'lapsed' AND started_at IS NULL"
    db.run(f"DELETE FROM runs WHERE {unstarted} AND host IN ({silent})", (cutoff,))
