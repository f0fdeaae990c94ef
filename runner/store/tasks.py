"""Tasks: what all hosts share about each, and each host's own spec of it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from runner.model.pause import PausedSpan
from runner.model.task import Task, TaskStats
from runner.store.backends.database import Database, Row, id_list
from runner.store.codec import decode_problems, decode_spec, encode_problems, encode_spec
from runner.store.queue import ready

WAS_EVER_PAUSED = "(paused = 1 OR pause_ends_at IS NOT NULL)"
_TASK = "task, spec, specs.problems, good, broken, held"
_STATS = ", ".join(ready.IS_PAUSED if name == "paused" else name for name in TaskStats._fields)
_PAUSED = TaskStats._fields.index("paused")


class _Listed(NamedTuple):
    version: list[Row] | None
    tasks: dict[Row, Task]


# The dashboard needs all tasks for each page. It reads them only after a change, and decodes only the rows that differ.
_last_listed = _Listed(None, {})


class TaskName(NamedTuple):
    id: int
    name: str
    title: str | None  # None if no host has the task any more.


class Identity(NamedTuple):
    id: int
    name: str
    fingerprint: str
    is_on_a_host: bool


class Results:
    """What the runs that one transaction records add to a task's stats. Importing `dataclasses` would slow a post."""

    last_run: int = 0
    last_success: int | None = None
    last_failure: int | None = None
    succeeded_at: int | None = None
    streak: int = 0  # Failures since the last of these successes, or all of them if there is none.
    successes: int = 0
    failures: int = 0


def _task(id: int, spec: str, problems: str, good: int, broken: int, held: str) -> Task:
    return Task(id, decode_spec(spec), decode_problems(problems), bool(good), bool(broken), held)


def of_host(db: Database, host: str) -> list[Task]:
    return [_task(*row) for row in db.all(f"SELECT {_TASK} FROM specs WHERE host = ?", (host,))]


def anywhere(db: Database, host: str, ids: Collection[int] | None = None) -> dict[int, Task]:
    """Each task as this host has it, or else as the host that was seen last has it."""
    global _last_listed
    last, version = _last_listed, None if ids is not None else _version_of_all(db, host)
    found = last.tasks
    if version is None or version != last.version:
        rows = db.all(
            f"""SELECT {_TASK} FROM specs JOIN hosts ON hosts.id = specs.host
            {"" if ids is None else f"WHERE task IN {id_list(ids)}"} ORDER BY host = ?, seen_at""",
            (host,),
        )
        found = {row: last.tasks.get(row) or _task(*row) for row in {row[0]: row for row in rows}.values()}
    if version:
        _last_listed = _Listed(version, found)
    return {task.id: task for task in found.values()}


def _version_of_all(db: Database, host: str) -> list[Row]:
    """It changes whenever a spec is saved or removed, or another host's specs would be preferred."""
    return db.all("SELECT value, id FROM tasks_version, hosts ORDER BY id = ?, seen_at", (host,))


def names(db: Database) -> list[TaskName]:
    sql = "SELECT id, COALESCE(specs.name, tasks.name), title FROM tasks LEFT JOIN specs ON task = id"
    return list(map(TaskName._make, db.all(sql)))


def id_named(db: Database, name: str) -> int | None:
    found: int | None = db.value("SELECT id FROM tasks WHERE name = ?", (name,))
    return found


def stats_by_id(db: Database, ids: Collection[int] | None = None) -> dict[int, TaskStats]:
    rows = db.all(f"SELECT {_STATS} FROM tasks {'' if ids is None else f'WHERE id IN {id_list(ids)}'}", (db.now(),))
    return {row[0]: TaskStats._make((*row[:_PAUSED], bool(row[_PAUSED]), *row[_PAUSED + 1 :])) for row in rows}


def paused_among(db: Database, ids: Collection[int]) -> set[int]:
    return set(paused_ids(db, ids))


def paused_ids(db: Database, ids: Collection[int]) -> Iterator[int]:
    sql = f"SELECT id FROM tasks WHERE id IN {id_list(ids)} AND {ready.IS_PAUSED} = 1"
    return db.values(sql, (db.now(),)) if ids else iter(())


def paused_spans(db: Database, ids: Collection[int] | None = None) -> dict[int, PausedSpan]:
    """Only of tasks that were ever paused."""
    sql = f"SELECT id, paused_at, pause_ends_at FROM tasks WHERE {WAS_EVER_PAUSED}"
    rows = db.all(sql if ids is None else f"{sql} AND id IN {id_list(ids)}")
    return {id: PausedSpan(start, end) for id, start, end in rows}


def identities(db: Database) -> list[Identity]:
    """Those of all tasks that were ever seen."""
    sql = "SELECT id, name, fingerprint, EXISTS (SELECT 1 FROM specs WHERE task = id) FROM tasks ORDER BY id"
    return list(map(Identity._make, db.all(sql)))


def add(db: Database, names: Sequence[str], now: int) -> dict[str, int]:
    ids = {name: id for id, name in enumerate(names, db.take_ids("tasks", len(names)))}
    rows = [(id, name, now, 0, "") for name, id in ids.items()]
    db.insert("tasks", ("id", "name", "first_seen", "paused", "fingerprint"), rows)
    return ids


def rename(db: Database, task: int, name: str) -> None:
    """A deleted task that had the name keeps its history, under the name with its id."""
    db.run("UPDATE tasks SET name = name || ' (' || id || ')' WHERE name = ? AND id <> ?", (name, task))
    db.run("UPDATE tasks SET name = ? WHERE id = ?", (name, task))


def save(db: Database, host: str, tasks: Sequence[Task]) -> None:
    rows = []
    for task in tasks:
        spec, problems = task.spec, encode_problems(task.problems)
        rows.append(
            (
                task.id,
                host,
                spec.name,
                spec.title,
                encode_spec(spec),
                problems,
                int(task.good),
                int(task.broken),
                task.held,
            )
        )
    db.upsert("specs", ("task", "host"), ("name", "title", "spec", "problems", "good", "broken", "held"), rows)
    fingerprints = sorted((task.id, task.spec.source.fingerprint) for task in tasks)
    db.update("tasks", ["fingerprint"], ["id"], [(fingerprint, id) for id, fingerprint in fingerprints])
    ready.judge_again(db, [task.id for task in tasks])


def withdraw(db: Database, host: str, ids: Collection[int], now: int) -> list[int]:
    """This host no longer has these tasks. Returns those that no host has now."""
    db.run(f"DELETE FROM specs WHERE host = ? AND task IN {id_list(ids)}", (host,))
    db.run(f"UPDATE tasks SET withdrawn_at = ? WHERE id IN {id_list(ids)}", (now,))
    elsewhere = {id for (id,) in db.all(f"SELECT task FROM specs WHERE task IN {id_list(ids)}")}
    return [id for id in ids if id not in elsewhere]


def absent_from(db: Database, host: str, before: int) -> dict[int, bool]:
    """The tasks that this host lacks and that were last withdrawn before then; true for those that all hosts lack."""
    rows = db.all(
        """SELECT id, NOT EXISTS (SELECT 1 FROM specs WHERE task = id) FROM tasks WHERE withdrawn_at < ?
        AND NOT EXISTS (SELECT 1 FROM specs WHERE task = id AND host = ?)""",
        (before, host),
    )
    return dict(rows)


def shared_with_others(db: Database, host: str) -> set[int]:
    return {id for (id,) in db.all("SELECT DISTINCT task FROM specs WHERE host <> ?", (host,))}


def only_elsewhere(db: Database, host: str) -> list[Task]:
    """The tasks that other hosts have, and this one lacks."""
    sql = f"""SELECT {_TASK} FROM specs WHERE (task, host) IN (SELECT task, MAX(host) FROM specs GROUP BY task
        HAVING COUNT(CASE WHEN host = ? THEN 1 END) = 0)"""
    return [_task(*row) for row in db.all(sql, (host,))] if db.shared else []


def runnable_on(db: Database, hosts: Collection[str]) -> set[int]:
    sql = (
        f"SELECT DISTINCT task FROM specs WHERE host IN ({', '.join('?' * len(hosts))}) AND broken = 0 AND belongs = 1"
    )
    return set(db.values(sql, list(hosts))) if hosts else set()


def set_foreign(db: Database, host: str, ids: Collection[int]) -> None:
    """These are the tasks whose @host this host does not match."""
    belongs = f"CASE WHEN task IN {id_list(ids)} THEN 0 ELSE 1 END"
    db.run(f"UPDATE specs SET belongs = {belongs} WHERE host = ? AND belongs <> {belongs}", (host,))


def set_paused(db: Database, ids: Collection[int], paused: bool, until: int | None = None) -> None:
    """Store the sum of their pauses, as pauses.py works it out."""
    now, among = db.now(), f"id IN {id_list(ids)}"
    if paused:
        since = f"CASE WHEN {ready.IS_PAUSED} = 1 THEN paused_at ELSE ? END"
        db.run(f"UPDATE tasks SET paused_at = {since}, paused = 1, pause_ends_at = ? WHERE {among}", (now, now, until))
    else:
        db.run(f"UPDATE tasks SET paused = 0, pause_ends_at = ? WHERE {among}", (now,))
    ready.judge_again(db, ids)


def count_restart(db: Database, task: int) -> None:
    db.run("UPDATE tasks SET restarts = restarts + 1 WHERE id = ?", (task,))


def restart_counts(db: Database) -> Iterator[tuple[int, int]]:
    return db.query("SELECT id, restarts FROM tasks WHERE restarts > 0")


def removed_but_busy(db: Database) -> list[tuple[int, str]]:
    """The id and name of each task that no host has, but that still holds a slot."""
    return db.all("""SELECT id, name FROM tasks WHERE id IN (SELECT task FROM slots)
        AND NOT EXISTS (SELECT 1 FROM specs WHERE task = id)""")


def lock(db: Database, ids: Collection[int], only_with_incident: bool = False) -> Iterator[tuple[int, int]]:
    """Lock the tasks, to change their incidents, and give each with its failures in a row.

    With `only_with_incident`, it locks none unless one has an incident that a success would close.
    """
    among = id_list(ids)
    incident = f"SELECT 1 FROM incidents WHERE task IN {among} AND is_open = 1 AND kind IN ('failed', 'overdue')"
    condition = f"AND EXISTS ({incident})" if only_with_incident else ""
    return db.query(f"SELECT id, streak FROM tasks WHERE id IN {among} {condition} ORDER BY id {db.for_update}")


def try_lock(db: Database, ids: Collection[int]) -> Iterator[int]:
    """Lock the tasks that no other transaction has locked, and give those."""
    return db.values(f"SELECT id FROM tasks WHERE id IN {id_list(ids)} {db.skip_locked}") if ids else iter(())


def add_results(db: Database, results: Mapping[int, Results]) -> None:
    """Each host adds its own, so none has to read the totals. Call it late, since it locks rows that all hosts use."""
    db.many(
        """UPDATE tasks SET last_run = ?, last_success = COALESCE(?, last_success),
        last_failure = COALESCE(?, last_failure), succeeded_at = COALESCE(?, succeeded_at), streak = streak * ? + ?,
        successes = successes + ?, failures = failures + ? WHERE id = ?""",
        [
            (
                r.last_run,
                r.last_success,
                r.last_failure,
                r.succeeded_at,
                int(not r.successes),
                r.streak,
                r.successes,
                r.failures,
                id,
            )
            for id, r in sorted(results.items())
        ],
    )
