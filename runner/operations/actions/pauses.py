"""Pause and resume. Each pause is kept by itself, so that lifting one leaves the others as they were."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from runner.engine.dispatcher.admission import task_block
from runner.model.audit import Action
from runner.model.errors import WrongUse
from runner.model.job import BY_HAND
from runner.model.pause import Pause, Pauses, Scope, end_of, group_in_words, is_within
from runner.model.secrets import has_secret_name
from runner.model.task import Task
from runner.model.text import counted, local_time, printable
from runner.operations import lookup
from runner.operations.actions import control
from runner.operations.posting import enqueue
from runner.operations.project import Project
from runner.operations.team import audit, caller
from runner.schedule.durations import format_duration
from runner.store import tasks
from runner.store.queue import jobs
from runner.store.records import claims
from runner.store.team import pauses

MAX_REASON_CHARS = 500
MAX_NAMES_STAYING = 50


class Target(NamedTuple):
    """What a user named: some tasks, or a whole group."""

    tasks: Sequence[Task] = ()
    group: str | None = None  # Empty: all tasks.

    def pauses(self) -> list[Pause]:
        """A blank pause for each thing that is named."""
        if self.group is None:
            return [Pause(Scope.TASK, id) for id in dict.fromkeys(task.id for task in self.tasks)]
        return [Pause(Scope.GROUP if self.group else Scope.ALL, group=self.group)]


class Outcome(NamedTuple):
    tasks: list[str]  # The names of those that the target stands for now.
    message: str
    still_paused: Sequence[str] = ()  # After a resume.


def target(project: Project, names: Sequence[str], group: str | None) -> Target:
    """With neither names nor a group, it is all tasks. A group that is paused is found even if it has no task now."""
    if names or group is None:
        return Target([enqueue.target(project, name) for name in names], None if names else "")
    is_paused = group and any(pause.group == group for pause in wide(project))
    return Target(group=group if is_paused else lookup.group_named(project, group))


def wide(project: Project) -> list[Pause]:
    """The pauses of groups, and of all tasks."""
    return pauses.in_force(project.state.db).wide


def _members(project: Project, named: Target) -> list[Task]:
    if named.group is None:
        return list({task.id: task for task in named.tasks}.values())
    return [task for task in lookup.in_group(project, None) if is_within(task.spec.group, named.group)]


def _alike(in_force: Pauses, pause: Pause) -> list[Pause]:
    return [other for other in in_force.of_task(pause.task) or in_force.wide if other.has_target_of(pause)]


def pause(
    project: Project, named: Target, reason: str = "", duration: int | None = None, max_names: int = 5
) -> Outcome:
    """It replaces the same person's pause of the same target. Another person's stays, so that none is cut short."""
    if len(" ".join(reason.split())) > MAX_REASON_CHARS:
        raise WrongUse(f"the reason has over {MAX_REASON_CHARS} characters; shorten it")
    if duration == 0:
        raise WrongUse("a pause for no time would do nothing; give a duration such as 2h, or none")
    db, who, reason = project.state.db, caller.who(project), reason and _fit_to_show(project, reason)
    with db.write():
        now, chosen, before = db.now(), _members(project, named), pauses.in_force(db)
        ids, until = {task.id for task in chosen}, None if duration is None else now + duration
        replaced, added = [], []
        for blank in named.pauses():
            own = [old for old in _alike(before, blank) if old.who == who]
            replaced += own
            added.append(blank._replace(who=who, reason=reason or (own[0].reason if own else ""), at=now, until=until))
        pauses.delete(db, replaced)
        pauses.add(db, added)
        pauses.sum_up(db, project.state.host, ids)
        length = f"for {format_duration(duration)}" if duration else ""
        details = {new.task: ": ".join(filter(None, [length, new.reason])) for new in added}
        audit.record(project, Action.PAUSE, details, named.group)
        after = pauses.in_force(db)
        under_way = [claim.run for claim in claims.every(db) if claim.task in ids and claim.started_at is not None]
        asked_for = [job for job in jobs.outside_lanes(db, ids) if job.kind in BY_HAND and job.run is None]
    project.state.wake()

    parts = [f"paused {_names(chosen, max_names)}" + (f" until {local_time(until)}" if until else "")]
    if until and (longer := [t for t in chosen if (end_of(after.holding(t.id, t.spec.group)) or 2**62) > until]):
        parts.append(f"another pause holds {_names(longer, max_names)} for longer")
    if under_way:
        parts.append(f"{control.runs_in_words(under_way)} will go on unless stopped")
    if asked_for:
        parts.append(f"{counted(len(asked_for), 'run')} asked for by hand will still start")
    return Outcome([task.spec.name for task in chosen], "; ".join(parts))


def _fit_to_show(project: Project, reason: str) -> str:
    """On one line, and without any task's secrets. A reason is often a pasted error, and the audit log keeps it."""
    from runner.catalog.environment.masking import masked, task_secrets, without_named_values
    from runner.catalog.environment.variables import environment_key

    distinct = {(environment_key(task.spec), task.spec.secrets): task.spec for task in lookup.in_group(project, None)}
    secrets = {secret for spec in distinct.values() for secret in task_secrets(spec, project.settings)}
    return printable(" ".join(without_named_values(masked(reason, secrets), has_secret_name).split()))


def resume(project: Project, named: Target, force: bool = False, max_names: int = 5) -> Outcome:
    """Lift the target's pauses, and those of `start_paused`. With `force`, also the narrower pauses inside it."""
    db = project.state.db
    with db.write():
        chosen, before = _members(project, named), pauses.in_force(db)
        ids = [task.id for task in chosen]
        were_paused = tasks.paused_among(db, ids)
        lifted = [old for blank in named.pauses() for old in _alike(before, blank)]
        # A group that had a pause of its own stays under a wider one: the user may have meant only its own.
        exempts = named.group is None or force or not lifted
        lifted += [old for id in ids for old in before.of_task(id) if force or old.scope is Scope.NEW]
        if force and named.group is not None:
            lifted += [old for old in before.wide if is_within(old.group, named.group)]
        pauses.delete(db, lifted)
        exempted = _exempt(project, named, chosen) if exempts else {}
        pauses.mark_decided(db, ids)
        pauses.sum_up(db, project.state.host, ids)
        after, are_paused = pauses.in_force(db), tasks.paused_among(db, ids)
        if lifted or exempted:
            _record_resume(project, named, force, {old.task for old in lifted} | were_paused, exempted)
    project.state.wake()

    resumed = [task for task in chosen if task.id in were_paused - are_paused]
    staying = [task for task in chosen if task.id in are_paused]
    if resumed:
        parts = [f"resumed {_names(resumed, max_names)}"]
    elif lifted and named.group is not None:
        parts = [f"lifted the pause of {group_in_words(named.group)}"]
    else:
        parts = ["nothing was resumed" if staying else f"nothing to resume: {_names(chosen, max_names)} had no pause"]
    parts += [f"the pause of {group_in_words(group)} goes on for the others" for group in exempted]
    parts += _staying_in_words(staying, after)
    now = project.state.now()
    if blocked := [(task, block) for task in resumed or chosen if (block := task_block(task, False, now))]:
        more = f", nor will {counted(len(blocked) - 1, 'other task')}" if len(blocked) > 1 else ""
        parts.append(f"{blocked[0][0].spec.name} will not start by itself ({blocked[0][1]}){more}")
    return Outcome([task.spec.name for task in chosen], "; ".join(parts), [task.spec.name for task in staying])


def _exempt(project: Project, named: Target, chosen: Sequence[Task]) -> dict[str, set[int]]:
    """Exempt the tasks from the pauses that are wider than the target. Returns the tasks by those pauses' groups."""
    exempted: defaultdict[str, set[int]] = defaultdict(set)
    for wider in wide(project):
        ids = {task.id for task in chosen if is_within(task.spec.group, wider.group)} - wider.exempt
        if ids and (named.group is None or is_within(named.group, wider.group)):
            pauses.exempt(project.state.db, wider, ids)
            exempted[wider.group] |= ids
    return exempted


def _record_resume(
    project: Project, named: Target, force: bool, had_pause: set[int], exempted: dict[str, set[int]]
) -> None:
    def detail(task: int) -> str:
        groups = [group for group, ids in exempted.items() if not task or task in ids]
        parts = [f"exempt from the pause of {group_in_words(group)}" for group in groups]
        return "; ".join(["also the pauses inside it", *parts] if force and not task else parts)

    ids = [blank.task for blank in named.pauses() if not blank.task or blank.task in had_pause]
    audit.record(project, Action.RESUME, {id: detail(id) for id in ids}, named.group)


def _staying_in_words(staying: Sequence[Task], in_force: Pauses) -> list[str]:
    by_pause = defaultdict(list)
    for task in staying:
        for holding in in_force.holding(task.id, task.spec.group)[:1]:
            by_pause[in_words(holding, local_time)].append(task)
    return [
        f"{_names(some, MAX_NAMES_STAYING)} {'stays' if len(some) == 1 else 'stay'} paused {words}".rstrip()
        for words, some in by_pause.items()
    ]


def _names(some: Sequence[Task], most: int) -> str:
    return ", ".join(task.spec.name for task in some) if 0 < len(some) <= most else counted(len(some), "task")


def in_words(pause: Pause, format_time: Callable[[int], str], with_start: bool = False) -> str:
    """What follows "paused", such as `with group db by alice until 14:00: new disks`. Empty if nothing is known."""
    if pause.scope is Scope.NEW:
        return "by start_paused"
    details = details_in_words(pause, format_time, with_start)
    return details if pause.task else f"with {group_in_words(pause.group)} {details}".rstrip()


def details_in_words(pause: Pause, format_time: Callable[[int], str], with_start: bool = False) -> str:
    """Who, when and why."""
    parts = [
        f"by {pause.who}" if pause.who else "",
        f"since {format_time(pause.at)}" if pause.at and with_start else "",
        f"until {format_time(pause.until)}" if pause.until else "",
    ]
    return " ".join(filter(None, parts)) + (f": {pause.reason}" if pause.reason else "")
