"""Writes the changes in the task folder to the audit log: each once, however many hosts come to see it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from runner.model.audit import Action, AuditEntry
from runner.model.hashes import sha256
from runner.model.settings import Settings
from runner.model.task import Task, TaskSpec
from runner.schedule.machine_zone import machine_zone
from runner.store import tasks
from runner.store.codec import encode, encode_spec
from runner.store.state import State
from runner.store.team import audit

if TYPE_CHECKING:
    from runner.catalog.header.tags import Tag

_PRIVATE_FIELDS = ("args", "inputs", "interpreter", "notify", "ping")  # They may hold secrets, which no log may keep.


def record(
    state: State, settings: Settings, before: dict[int, Task | None], current: Mapping[int, Task], is_runner: bool
) -> None:
    """`before` has each task that changed, as it was, or None if it is new. Call it under the project's lock.

    A command with another zone or overlay than the runner's reads other tasks from the same files. What it stores is
    compared only when the folder is next read with the runner's settings, so that just the real edits are left.
    """
    baseline, context = audit.baseline(state.db, state.host), _context(settings)
    before = before | baseline.pending
    if is_runner or baseline.context in ("", context):
        added = [current[id] for id, old in before.items() if not old and id in current]
        edited = [(old, current[id]) for id, old in before.items() if old and id in current]
        _add_entries(state, added, edited, [old for id, old in before.items() if old and id not in current])
        updated = audit.Baseline(context, {})
    else:
        updated = baseline._replace(pending=before)
    if updated != baseline:
        audit.set_baseline(state.db, state.host, updated)


def _context(settings: Settings) -> str:
    """A digest of the settings that decide which tasks the files give."""
    facts = (settings.env, settings.timezone or machine_zone(), settings.cwd, settings.include, settings.recursive)
    return sha256(ascii(facts).encode()).hexdigest()[:16]


def _add_entries(
    state: State, added: Sequence[Task], edited: Sequence[tuple[Task, Task]], removed: Sequence[Task]
) -> None:
    db, now = state.db, state.now()
    history: defaultdict[int, list[AuditEntry]] = defaultdict(list)
    elsewhere = tasks.shared_with_others(db, state.host) if db.shared and added else set()
    if db.shared and (ids := [task.id for task in (*added, *removed, *(new for _, new in edited))]):
        for entry in audit.changes(db, ids):
            history[entry.task].append(entry)

    def new_entry(action: Action, task: Task, detail: str = "", version: str = "") -> AuditEntry:
        return AuditEntry(now, None, action, task.id, None, detail, state.host, version)

    def was_removed(task: Task) -> bool:
        return bool(history[task.id]) and history[task.id][-1].action == Action.REMOVE

    entries = [new_entry(Action.ADD, task) for task in added if task.id not in elsewhere or was_removed(task)]
    entries += [new_entry(Action.REMOVE, task) for task in removed if not was_removed(task)]
    for old, new in edited:
        version = version_of(new.spec) if db.shared else ""
        is_known = any(entry.version == version for entry in history[new.id])
        if is_known and is_recorded(history[new.id], version_of(old.spec), version, state.host):
            continue
        if detail := in_words(old, new):
            entries.append(new_entry(Action.CHANGE, new, detail, version))
    audit.add(db, entries)


def version_of(spec: TaskSpec) -> str:
    """The same on each host that has the same files, wherever its task folder is."""
    text = encode_spec(spec._replace(source=spec.source._replace(stamp=(), line=None)))
    return sha256(text.replace(encode(spec.source.root)[1:-1], "").encode()).hexdigest()[:16]


def is_recorded(history: Sequence[AuditEntry], old: str, new: str, host: str) -> bool:
    """Whether another host has recorded the new version since the old one. Before that, it would be a rollback."""
    for entry in reversed(history):
        if entry.version == new and entry.host != host:
            return True
        if entry.version == old or entry.action == Action.ADD:
            break
    return False


def in_words(old: Task, new: Task) -> str:
    """Such as `script edited; @timeout 5m -> 10m`. Empty if nothing that a user wrote has changed."""
    before, after = old.spec.source, new.spec.source
    parts = [f"renamed from {old.spec.name}"] if old.spec.name != new.spec.name else []
    if after.script and before.script and before.fingerprint != after.fingerprint:
        parts.append("script edited")
    elif before.script != after.script and before.root == after.root and not parts:
        parts.append("script replaced")
    if any(getattr(before, name) != getattr(after, name) for name in ("command", "call", "kwargs", "stdin")):
        parts.append("command changed")
    parts += _variable_changes("variable", dict(before.variables), dict(after.variables))
    if old.good and new.good:
        parts += _tag_changes(old.spec, new.spec)
    if parts and bool(old.problems) != bool(new.problems):
        parts.append("it has a problem now" if new.problems else "its problem is mended")
    return "; ".join(parts)


def _tag_changes(old: TaskSpec, new: TaskSpec) -> list[str]:
    from runner.catalog.describe import describe, differing_tags

    def shown(spec: TaskSpec, tag: "Tag") -> str:
        if tag.field == "description":  # It is masked with both versions' secrets, since this edit may declare one.
            spec = spec._replace(secrets=old.secrets + new.secrets)
        return ", ".join(value for _, value in describe(spec, tags=[tag])) or "none"

    parts = _variable_changes("@env", dict(old.env), dict(new.env))
    for tag in differing_tags(old, new):
        if tag.field in _PRIVATE_FIELDS:
            parts.append(f"@{tag.name} {_verb(bool(getattr(old, tag.field)), bool(getattr(new, tag.field)))}")
        elif tag.field != "env" and (before := shown(old, tag)) != (after := shown(new, tag)):
            parts.append(f"@{tag.name} {before} -> {after}")
    return parts


def _variable_changes(noun: str, before: dict[str, str], after: dict[str, str]) -> list[str]:
    """By name alone."""
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    return [f"{noun} {name} {_verb(name in before, name in after)}" for name in changed]


def _verb(was_set: bool, is_set: bool) -> str:
    return "changed" if was_set and is_set else "added" if is_set else "removed"
