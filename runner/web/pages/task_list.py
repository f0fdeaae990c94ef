"""Which tasks the overview and the timeline show, and in what order."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, compress
from typing import NamedTuple

from runner.catalog.environment.masking import shown_command
from runner.notify.monitor import overdue_at, resume_times
from runner.operations import lookup
from runner.operations.project import Project
from runner.operations.task_state import status
from runner.operations.task_state.status import TaskView
from runner.web.params import Params

FILTERS = ("failing", "problem", "late", "running", "paused")
_TROUBLE = ("failing", "problem", "late")
_LATE_AFTER_MS = 5000


class Row(NamedTuple):
    view: TaskView
    flags: tuple[str, ...]  # The FILTERS that match it, in that order.
    overdue: bool  # No success came within its @expectEvery.

    @classmethod
    def of(cls, view: TaskView, now: int, resumed_at: int = 0) -> "Row":
        stats = view.stats
        deadline = overdue_at(view.task, stats, now, resumed_at)
        overdue = deadline is not None and now >= deadline
        is_stuck = view.running and any(run.is_stuck for run in view.running)
        late = overdue or is_stuck or now - (view.due_since or now) > _LATE_AFTER_MS
        holding = stats.streak, view.task.problems, late, view.running, stats.paused
        return cls(view, tuple(compress(FILTERS, holding)), overdue)

    @property
    def in_trouble(self) -> bool:
        return bool(self.flags) and self.flags[0] in _TROUBLE

    @property
    def look(self) -> str:
        """The status that its icon shows."""
        view = self.view
        if view.state in ("running", "broken"):
            return view.state
        if view.stats.streak:
            return "failed"
        if view.state in ("paused", "held", "disabled", "expired"):
            return "paused"
        return "late" if self.in_trouble else view.last.status if view.last else "idle"


class Section(NamedTuple):
    group: str | None  # None: the tasks in trouble, from every group.
    rows: list[Row]  # Those on this page. There may be none, if they are all in trouble or in subgroups.
    members: list[Row]  # The whole group, whatever is shown. Their last runs are not read.


class TaskList(NamedTuple):
    sections: list[Section]
    counts: Counter[str]  # By flag, of those that match the search; `all` too.
    total: int  # Before the search.
    shown: int  # On all pages.
    page: int
    pages: int
    has_paused: bool  # Whatever the search.

    @property
    def rows(self) -> list[Row]:
        return [row for section in self.sections for row in section.rows]


def _matches(row: Row, words: Sequence[str]) -> bool:
    spec = row.view.task.spec
    text = f"{spec.name} {spec.title} {spec.group} {spec.description} {shown_command(spec)}".casefold()
    return all(word in text for word in words)


def _rank(row: Row) -> tuple[int, str]:
    if row.in_trouble:
        return FILTERS.index(row.flags[0]), ""
    return len(FILTERS), row.view.task.spec.group


def _with_last_runs(project: Project, rows: Sequence[Row]) -> list[Row]:
    last = status.last_runs(project, [row.view.stats for row in rows])
    return [row._replace(view=row.view._replace(last=last.get(row.view.task.id))) for row in rows]


def _groups(group: str) -> list[str]:
    """The group and those that contain it, outermost first."""
    return list(accumulate(group.split("/"), "{}/{}".format)) if group else []


def task_list(project: Project, params: Params, size: int) -> TaskList:
    now, resumed = project.state.now(), resume_times(project.state.db)
    show, words = params.choice("show", FILTERS), (params.text("q") or "").casefold().split()[:20]
    views = status.views(project, lookup.listed(project, params.text("group")), has_last=False)
    every = [Row.of(view, now, resumed.get(view.task.id, 0)) for view in views]
    matching = [row for row in every if _matches(row, words)] if words else every
    counts = Counter([flag for row in matching for flag in row.flags])
    counts["all"] = len(matching)
    shown = sorted((row for row in matching if not show or show in row.flags), key=_rank)
    pages = max(1, -(-len(shown) // size))
    page = min(params.number("page") or 1, pages)
    sections: dict[str | None, Section] = {}
    on_page = _with_last_runs(project, shown[(page - 1) * size : page * size])
    for row in on_page:
        group = None if row.in_trouble else row.view.task.spec.group
        sections.setdefault(group, Section(group, [], [])).rows.append(row)
    # A group above the one that was asked for is left out, since only some of its tasks were read.
    depth = (params.text("group") or "").count("/")
    with_rows = {row.view.task.spec.group for row in shown if not row.in_trouble}
    for row in on_page:
        for group in _groups(row.view.task.spec.group)[depth:]:
            if group not in with_rows:
                sections.setdefault(group, Section(group, [], []))
    # A group's buttons act on its subgroups too, as --group does.
    groups = {row.view.task.spec.group for row in every}
    enclosing = {group: [sections[name] for name in _groups(group) if name in sections] for group in groups}
    for row in every:
        for section in enclosing[row.view.task.spec.group]:
            section.members.append(row)
    ordered = sorted(sections.values(), key=lambda section: (section.group is not None, section.group))
    return TaskList(ordered, counts, len(every), len(shown), page, pages, any(view.stats.paused for view in views))
