"""Finds the task, group or run that a user named."""

import os
from collections.abc import Callable

from runner.model.errors import NotFound, WrongUse
from runner.model.pause import enclosing_groups, is_within
from runner.model.run import Run
from runner.model.task import Task, removed_task
from runner.model.text import printable
from runner.operations.project import Project
from runner.store import tasks
from runner.store.records import runs


def task_id(project: Project, text: str) -> int:
    """By name, by name without its extension, by title, by path, or by bare file name. Deleted tasks come last."""
    db, text = project.state.db, printable(text)
    if (found := tasks.id_named(db, text)) is not None:
        return found
    known = tasks.names(db)
    present = [task for task in known if task.title is not None]
    path = os.path.relpath(os.path.abspath(text or "."), project.settings.tasks or "/")
    ways: list[Callable[[tasks.TaskName], bool]] = [
        lambda task: task.name == text,
        lambda task: task.name.startswith(text) and os.path.splitext(task.name)[0] == text,
        lambda task: task.title == text,
        lambda task: bool(task.title and task.title.casefold() == text.casefold()),
        lambda task: task.name == path,
        lambda task: os.path.basename(task.name) == text,
        lambda task: os.path.splitext(os.path.basename(task.name))[0] == text,
    ]
    for candidates in (present, known):
        for is_meant in ways:
            matches = list(filter(is_meant, candidates))
            if len({task.id for task in matches}) > 1:
                names = " or ".join(sorted({task.name for task in matches}))
                raise WrongUse(f"{text} could be {names}; give the full name")
            if matches:
                return matches[0].id
    raise NotFound(f"there is no task {text}; {_file_hint(project, text) or _suggestion(text, present)}")


def _file_hint(project: Project, name: str) -> str:
    files = [name + ending for ending in ("", ".py", ".sh") if project.settings.tasks and ".." not in name]
    found = next((file for file in files if os.path.isfile(f"{project.settings.tasks}/{file}")), None)
    return f"`scriptrunner check` says why the file {found} is not one" if found else ""


def _suggestion(text: str, present: list[tasks.TaskName]) -> str:
    from difflib import get_close_matches

    spellings = {
        spelling.casefold(): task.name
        for task in present
        for spelling in (task.title or task.name, os.path.splitext(os.path.basename(task.name))[0], task.name)
    }
    close = get_close_matches(text.casefold()[:200], spellings, n=1, cutoff=0.7)
    return f"did you mean {spellings[close[0]]}?" if close else "`scriptrunner list` shows those that there are"


def task(project: Project, text: str) -> Task:
    id = task_id(project, text)
    found = tasks.anywhere(project.state.db, project.state.host, [id]).get(id)
    if found is None:
        hint = _file_hint(project, tasks.stats_by_id(project.state.db, [id])[id].name) or "its file is gone"
        raise NotFound(f"{printable(text)} is no longer a task; {hint}, and `scriptrunner runs` still has its history")
    return found


def shown_task(project: Project, text: str) -> Task:
    """As `task`, for looking only: one that was removed is found for as long as a run of it goes on."""
    id, removed = task_id(project, text), dict(tasks.removed_but_busy(project.state.db))
    return removed_task(id, removed[id]) if id in removed else task(project, text)


def listed(project: Project, group: str | None) -> list[Task]:
    """As `in_group`, and with the removed tasks that `shown_task` finds. Those belong to no group."""
    removed = [removed_task(*row) for row in tasks.removed_but_busy(project.state.db)] if group is None else []
    return sorted(in_group(project, group) + removed, key=lambda task: task.spec.name)


def run_or_task(project: Project, text: str) -> Run | int:
    """The run, or else the task's id. A number means a run, unless a task has exactly that name."""
    is_number = text.isascii() and text.isdigit() and len(text) < 18
    if not is_number or tasks.id_named(project.state.db, text) is not None:
        return task_id(project, text)
    return run(project, int(text))


def run(project: Project, id: int) -> Run:
    found = runs.get(project.state.db, id) if 0 < id < 2**62 else None
    if found is None:
        raise NotFound(f"there is no run {id}; `scriptrunner runs` lists those that are kept")
    return found


def task_ids(project: Project, name: str | None, group: str | None) -> list[int] | None:
    """The named task, or else the group's tasks. With neither it is None, which means all, even deleted ones."""
    if name is not None:
        return [task_id(project, name)]
    return None if group is None else [task.id for task in in_group(project, group)]


def present_names(project: Project) -> dict[str, int]:
    """The id of each task that has not been deleted, by name, without decoding any spec."""
    return {task.name: task.id for task in tasks.names(project.state.db) if task.title is not None}


def in_group(project: Project, group: str | None) -> list[Task]:
    """The tasks of a group and its subgroups, or all tasks if it is None, sorted by name."""
    every = sorted(tasks.anywhere(project.state.db, project.state.host).values(), key=lambda task: task.spec.name)
    if group is None:
        return every
    name = _group_among(every, group)
    return [task for task in every if is_within(task.spec.group, name)]


def group_named(project: Project, text: str) -> str:
    """The group as its tasks spell it."""
    return _group_among(in_group(project, None), text)


def _group_among(every: list[Task], text: str) -> str:
    """Case is ignored only if no group is spelt exactly so."""
    groups = sorted({name for group in {task.spec.group for task in every} for name in enclosing_groups(group)} - {""})
    matches = [text] if text in groups else [name for name in groups if name.casefold() == text.rstrip("/").casefold()]
    if len(matches) > 1:
        raise WrongUse(f"{printable(text)} could be the group {' or '.join(matches)}; spell it exactly")
    if not matches:
        known = f"the groups are {', '.join(groups[:20])}" if groups else "no task has a group"
        raise NotFound(f"there is no group {printable(text)}; {known}")
    return matches[0]
