"""From what a user typed to the task or run that they mean."""

import os

from runner.model.errors import NotFound, WrongUse
from runner.model.run import Run
from runner.model.task import Task
from runner.model.text import printable
from runner.operations.project import Project
from runner.store import runs, tasks


def task_id(project: Project, text: str) -> int:
    """By name, by name without its extension, by title, or by path. A task that was deleted is found too."""
    db, text = project.state.db, printable(text)
    if (found := tasks.id_named(db, text)) is not None:
        return found
    known = tasks.names(db)
    present = [row for row in known if row[2] is not None]
    path = os.path.relpath(os.path.abspath(text or "."), project.settings.tasks or "/")
    for rows in (present, known):
        for matches in (
            [row for row in rows if row[1] == text],
            [row for row in rows if os.path.splitext(row[1])[0] == text],
            [row for row in rows if row[2] == text],
            [row for row in rows if row[2] and row[2].casefold() == text.casefold()],
            [row for row in rows if row[1] == path],
        ):
            if len({row[0] for row in matches}) > 1:
                raise WrongUse(
                    f"{text} could be {' or '.join(sorted({row[1] for row in matches}))}; give the full name"
                )
            if matches:
                return matches[0][0]
    raise NotFound(f"there is no task {text}; {_file_hint(project, text) or _suggestion(text, present)}")


def _file_hint(project: Project, name: str) -> str:
    files = [name + ending for ending in ("", ".py", ".sh") if project.settings.tasks and ".." not in name]
    found = next((file for file in files if os.path.isfile(f"{project.settings.tasks}/{file}")), None)
    return f"`scriptrunner check` says why the file {found} is not one" if found else ""


def _suggestion(text: str, present: list[tuple[int, str, str | None]]) -> str:
    from difflib import get_close_matches

    spellings = {
        spelling.casefold(): name
        for _, name, title in present
        for spelling in (title or name, os.path.splitext(os.path.basename(name))[0], name)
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


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 18


def run_or_task(project: Project, text: str) -> Run | int:
    """A number is a run, unless a task has exactly that name."""
    if not is_number(text) or tasks.id_named(project.state.db, text) is not None:
        return task_id(project, text)
    return run(project, int(text))


def run(project: Project, id: int) -> Run:
    found = runs.get(project.state.db, id) if 0 < id < 2**62 else None
    if found is None:
        raise NotFound(f"there is no run {id}; `scriptrunner runs` lists those that are kept")
    return found


def in_group(project: Project, group: str | None) -> list[Task]:
    """The tasks of a group and its subgroups, or all of them, by name."""
    every = sorted(tasks.anywhere(project.state.db, project.state.host).values(), key=lambda task: task.spec.name)
    if group is None:
        return every
    chosen = [task for task in every if f"{task.spec.group}/".casefold().startswith(f"{group}/".casefold())]
    if not chosen:
        groups = sorted({task.spec.group for task in every} - {""})
        known = f"the groups are {', '.join(groups[:20])}" if groups else "no task has a group"
        raise NotFound(f"there is no group {printable(group)}; {known}")
    return chosen
