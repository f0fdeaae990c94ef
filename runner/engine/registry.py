"""This host's tasks, and how a listing of the folder changes them in the store."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from runner.engine import task_changes
from runner.engine.cron_handover import Handover
from runner.model.host import belongs_on
from runner.model.job import BY_HAND
from runner.model.listing import Listing
from runner.model.pipeline import Graph
from runner.model.settings import Settings
from runner.model.task import Entry, Origin, Problem, Task, TaskSpec
from runner.store import hosts, tasks
from runner.store.queue import jobs, pipelines
from runner.store.state import State
from runner.store.team import pauses


class Registry:
    """Immutable, so that a failed transaction leaves no trace in it and other threads may read it."""

    def __init__(
        self, settings: Settings, found: Iterable[Task], listing: Listing | None = None, elsewhere: Sequence[Task] = ()
    ) -> None:
        self.settings = settings
        self.tasks = {task.id: task for task in found}
        self.listing = listing
        self.elsewhere = elsewhere  # The tasks that only other hosts have.
        self.host_name = settings.host_name

    def with_elsewhere(self, elsewhere: Sequence[Task]) -> "Registry":
        return Registry(self.settings, self.tasks.values(), self.listing, elsewhere)

    @cached_property
    def everywhere(self) -> Mapping[int, Task]:
        return {task.id: task for task in self.elsewhere} | self.tasks if self.elsewhere else self.tasks

    @cached_property
    def listeners(self) -> list[Task]:
        return [task for task in self.tasks.values() if task.spec.listener and task.spec.enabled and not task.broken]

    @cached_property
    def by_name(self) -> Mapping[str, Task]:
        return {task.spec.name: task for task in self.everywhere.values()}

    @cached_property
    def graph(self) -> Graph:
        return Graph(task.spec for task in self.everywhere.values() if task.good)


@dataclass
class Difference:
    added: list[Task] = field(default_factory=list)
    changed: list[tuple[Task, Task]] = field(default_factory=list)  # Old and new, renames included.
    removed: list[Task] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)  # Those not seen before.

    @property
    def edited(self) -> list[tuple[Task, Task]]:
        """Those whose text or settings changed, as opposed to a mere touch."""
        return [
            (old, new)
            for old, new in self.changed
            if old.spec._replace(source=old.spec.source._replace(stamp=new.spec.source.stamp)) != new.spec
        ]


def stored(state: State, settings: Settings, listing: Listing | None = None) -> Registry:
    return Registry(settings, tasks.of_host(state.db, state.host), listing, tasks.only_elsewhere(state.db, state.host))


def apply_listing(
    state: State, old: Registry, listing: Listing, digest: str, now: int, is_runner: bool = True
) -> tuple[Registry, Difference]:
    """Store what the listing changes. Call it under the project's lock."""
    db, difference, handover = state.db, Difference(), Handover(now)
    known = {task.spec.name: task for task in old.tasks.values()}
    seen = old.listing.entries if old.listing else {}
    entries = {**{name: entry for name, entry in listing.ignored_tasks.items() if name in known}, **listing.entries}
    new_entries = {name: entry for name, entry in entries.items() if seen.get(name) is not entry}
    if edited := _edited_lines(old.tasks.values(), entries):
        for name, task in edited.items():
            tasks.rename(db, task.id, name)
            new_entries[name] = entries[name]
        renamed = {task.id for task in edited.values()}
        known = {name: task for name, task in known.items() if task.id not in renamed} | edited
        new_entries |= {name: entry for name, entry in entries.items() if name not in known}
    staying = {task.id for name, task in known.items() if name in entries or task.spec.source.file in listing.unread}
    removed = {id: task for id, task in old.tasks.items() if id not in staying}
    ids = _identify(
        state, listing, {name: new_entries[name] for name in new_entries if name not in known}, old, removed, now
    )

    current = {id: task for id, task in old.tasks.items() if id not in removed}
    for name, entry in new_entries.items():
        id = known[name].id if name in known else ids[name]
        before = old.tasks.get(id)
        current[id] = task = _with_last_good_settings(id, entry, before)
        if before is None:
            difference.added.append(task)
        elif task != before:
            difference.changed.append((before, task))
            if before.held and not task.held:
                handover.release(state, task)
        reported = before.problems if before and old.listing else ()
        difference.problems += [problem for problem in task.problems if problem not in reported]
    difference.problems = list(dict.fromkeys(difference.problems))  # The tasks of one .env share its problem.
    difference.removed = [task for id, task in removed.items() if id not in current]
    reported = old.listing.problems + old.listing.warnings if old.listing else ()
    difference.problems += [problem for problem in listing.problems + listing.warnings if problem not in reported]

    registry = Registry(listing.settings, current.values(), listing, old.elsewhere)
    if listing.unread or any(map(_may_need_outside_files, listing.entries.values())):
        digest = ""  # The digest covers neither the closing of a file nor the files outside the folder.
    hosts.describe(db, state.host, registry.host_name, listing.settings.tasks, digest, listing.problems)
    tasks.save(db, state.host, difference.added + [task for _, task in difference.changed])
    regrouped = [task for before, task in difference.changed if task.spec.group != before.spec.group]
    pauses.sum_up(db, state.host, [task.id for task in difference.added + regrouped])
    if any(task.spec.host for task in [*old.tasks.values(), *current.values()]):
        foreign = [id for id, task in current.items() if not belongs_on(task.spec, registry.host_name)]
        tasks.set_foreign(db, state.host, foreign)
    rewritten = difference.edited
    if any(before.spec.upstream or task.spec.upstream for before, task in rewritten):
        pipelines.look_at_unfinished(db)
    differing = [*difference.added, *(task for _, task in rewritten), *difference.removed]
    task_changes.record(state, listing.settings, {t.id: old.tasks.get(t.id) for t in differing}, current, is_runner)
    if difference.removed:
        _withdraw(state, [task.id for task in difference.removed], now)
    return registry, difference


def _may_need_outside_files(entry: Entry) -> bool:
    return bool(entry.spec.env_files or entry.spec.user or entry.spec.timing.exceptions or entry.problems)


def _with_last_good_settings(id: int, entry: Entry, before: Task | None) -> Task:
    if not entry.problems:
        return Task(id, entry.spec, held=entry.held)
    if before is None or not before.good:
        return Task(id, entry.spec, entry.problems, good=False, broken=True, held=entry.held)
    last_good = before.spec._replace(name=entry.spec.name, source=entry.spec.source)
    return Task(id, last_good, entry.problems, broken=entry.fatal, held=entry.held)


def _edited_lines(old: Iterable[Task], entries: Mapping[str, Entry]) -> dict[str, Task]:
    """The titled crontab lines whose command, and so whose name, has changed: each old task by its new name."""

    def title(spec: TaskSpec) -> tuple[str, str]:
        return spec.name.rpartition("/")[0], spec.title

    def in_order(spec: TaskSpec) -> int:
        return spec.source.line or 0

    lines = [task for task in old if task.spec.source.origin is Origin.CRONTAB]
    new = {name: entry.spec for name, entry in entries.items() if entry.spec.source.origin is Origin.CRONTAB}
    left = defaultdict(list)
    for task in sorted(lines, key=lambda task: in_order(task.spec)):
        if (same := new.get(task.spec.name)) and title(same) == title(task.spec):
            del new[same.name]
        else:
            left[title(task.spec)].append(task)
    titled = sorted((spec for spec in new.values() if spec.source.fingerprint), key=in_order)
    return {spec.name: left[title(spec)].pop(0) for spec in titled if left[title(spec)]}


def _identify(
    state: State, listing: Listing, new: dict[str, Entry], old: Registry, removed: Mapping[int, Task], now: int
) -> dict[str, int]:
    """An id for each name that is new to this host: that of the file that was renamed, its old one, or a new one."""
    if not new:
        return {}
    identities = tasks.identities(state.db)
    by_name = {known.name: known.id for known in identities}
    in_use = {known.id for known in identities if known.is_on_a_host}
    # By content, the tasks that a new name may be a rename of. The likeliest comes last: one that was just removed.
    origins = defaultdict(list)
    for known in identities:
        # One that only other hosts have, under another name, is a rename in a rolling deploy.
        if known.fingerprint and known.id not in old.tasks and known.name not in new:
            origins[known.fingerprint].append(known.id)
    just_now = {id: task for id, task in removed.items() if task.spec.source.fingerprint}
    for id, task in just_now.items():
        origins[task.spec.source.fingerprint].append(id)

    ids: dict[str, int] = {}
    for name, entry in new.items():
        own, candidates = by_name.get(name), origins[entry.spec.source.fingerprint]
        if own in candidates:
            candidates.remove(own)  # Another host saw the rename first.
        elif candidates and (own is None or (own not in in_use and candidates[-1] in just_now)):
            own = candidates.pop()
            tasks.rename(state.db, own, name)
        if own is not None:
            ids[name] = own
    unknown = [name for name in new if name not in ids]
    added = tasks.add(state.db, unknown, now)
    pauses.pause_new(state.db, added.values() if listing.settings.start_paused else ())
    return ids | added


def _withdraw(state: State, ids: list[int], now: int) -> None:
    """Only a runner clears schedules and other jobs, since a command may see the folder with other settings."""
    gone = tasks.withdraw(state.db, state.host, ids, now)
    jobs.cancel(state.db, [job.id for job in jobs.waiting_outside_lanes(state.db, gone) if job.kind in BY_HAND])
