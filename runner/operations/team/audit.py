"""Records who did what, and reads that back."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from runner.model.audit import Action, AuditEntry
from runner.model.pause import enclosing_groups, group_in_words
from runner.model.text import counted, iso
from runner.operations.project import Project
from runner.operations.team import caller
from runner.store import hosts, tasks
from runner.store.team import audit

MAX_NUMBERS_NAMED = 10


class AuditView(NamedTuple):
    id: int
    at: int
    who: str | None
    action: str
    task: str | None
    group: str | None  # Empty: all tasks.
    detail: str
    host: str

    @property
    def subject(self) -> str:
        return self.task or ("" if self.group is None else group_in_words(self.group))

    def document(self) -> dict[str, Any]:
        return self._asdict() | {"at": iso(self.at), "group": self.group or None, "all": self.group == ""}


def record(project: Project, action: Action, details: Mapping[int, str], group: str | None = None) -> None:
    """Add an entry for each task id in `details`, or 0 for none. Call it inside the action's own transaction."""
    state, who, now = project.state, caller.who(project), project.state.now()
    entries = [AuditEntry(now, who, action, task, group, detail, state.host) for task, detail in details.items()]
    audit.add(state.db, entries)


def record_numbers(project: Project, action: Action, noun: str, numbers: Iterable[tuple[int, int]]) -> None:
    """As `record`, for an action on runs or jobs. Each comes as its task's id and its own number."""
    by_task = defaultdict(list)
    for task, number in sorted(numbers):
        by_task[task].append(number)
    record(project, action, {task: numbered(noun, its) for task, its in by_task.items()})


def record_jobs(project: Project, action: Action, ids: Collection[int], states: Collection[str]) -> None:
    """Call it before the action, which changes those of the jobs that are in one of the states."""
    by_task = audit.jobs_in(project.state.db, states, ids)
    record(project, action, {task: numbered("job", its) for task, its in sorted(by_task.items())})


def numbered(noun: str, numbers: Sequence[int]) -> str:
    """Such as `job 7, 9`, or `40 jobs, from 7 to 52`."""
    if len(numbers) > MAX_NUMBERS_NAMED:
        return f"{counted(len(numbers), noun)}, from {min(numbers)} to {max(numbers)}"
    return f"{noun} {', '.join(map(str, numbers))}"


def entries(project: Project, task: int | None, limit: int, before: int | None = None) -> list[AuditView]:
    """Newest first. A task's include the pauses of its groups, and of all tasks."""
    db, groups = project.state.db, []
    if task is not None:
        present = tasks.anywhere(db, project.state.host, [task]).get(task)
        groups = enclosing_groups(present.spec.group if present else "")
    found = audit.latest(db, limit, before, task, groups)
    names = {id: stats.name for id, stats in tasks.stats_by_id(db, {entry.task for entry in found}).items()}
    host_names = dict(hosts.names(db))
    return [
        AuditView(e.id, e.at, e.who, e.action, names.get(e.task), e.group_name, e.detail, host_names.get(e.host, ""))
        for e in found
    ]
