"""Finds the runs that go on although their script has been changed."""

from runner.operations.project import Project
from runner.store import tasks
from runner.store.dispatch import slots


def find(project: Project) -> set[int]:
    """The iterations of loops that began with another version of their script than their host has now."""
    db = project.state.db
    looping = [slot for slot in slots.every(db) if slot.version]
    found: set[int] = set()
    for host in {slot.host for slot in looping}:
        its_own = [slot for slot in looping if slot.host == host]
        current = tasks.anywhere(db, host, {slot.task for slot in its_own})
        # A script that cannot be read has no fingerprint.
        versions = {id: task.spec.source.fingerprint for id, task in current.items()}
        found.update(slot.run for slot in its_own if versions.get(slot.task, "") not in ("", slot.version))
    return found
