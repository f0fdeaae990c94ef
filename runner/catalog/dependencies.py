"""Resolves the names in @after, @needs, @afterFailure and @finally, and finds the pipelines that cannot work."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from runner.catalog.header.comments import WrittenTag
from runner.config.files import problem
from runner.config.values import close_match, quote
from runner.model.pipeline import MAX_STEPS
from runner.model.task import Entry, TaskSpec
from runner.schedule.expressions import MANUAL

Graph = dict[str, list[str]]  # For each task, the tasks that it leads to.


def resolve_steps(entries: dict[str, Entry], tags: Mapping[str, Mapping[str, WrittenTag]]) -> None:
    """`tags` has each step's tags, by field. Its entry is replaced by one with full names, or with problems."""
    names = _Names(entries)
    errors: defaultdict[str, list[tuple[WrittenTag, str]]] = defaultdict(list)
    resolved: dict[str, Graph] = {name: {field: [] for field in tags[name]} for name in tags}
    for name in tags:
        for field, tag in tags[name].items():
            for wanted in getattr(entries[name].spec, field):
                if len(found := names.find(wanted, name)) == 1 and not entries[found[0]].spec.listener:
                    resolved[name][field] += found
                else:
                    text = _unresolved(wanted, found, entries, suggest=len(errors) < 3)
                    errors[name].append((tag, f"{_label(tag)} {quote(wanted)} {text}"))
    graph = {name: [task for found in fields.values() for task in found] for name, fields in resolved.items()}
    origins = _sole_origins(graph, entries)
    for name, fields in resolved.items():
        if text := _never_meet(fields.get("needs", []), origins):
            errors[name].append((tags[name]["needs"], text))
    for cycle in _cycles(graph):
        members = ", ".join(sorted(cycle)[:10])
        for name in cycle:
            tag = next(tags[name][field] for field, found in resolved[name].items() if cycle.intersection(found))
            errors[name].append((tag, f"{_label(tag)} makes a cycle of {members}; remove one of its links"))
    for name, size in _oversized(graph):
        text = f"its pipeline links {size:,} tasks, and the limit is {MAX_STEPS:,}; post jobs to a @queue task instead"
        errors[name].append((next(iter(tags[name].values())), text))
    for name, fields in resolved.items():
        entry = entries[name]
        problems = tuple(problem(tag.table or entry.spec.source.file, tag.line, text) for tag, text in errors[name])
        full = {field: tuple(dict.fromkeys(found)) for field, found in fields.items() if found}
        if problems or any(found != getattr(entry.spec, field) for field, found in full.items()):
            fatal = entry.fatal or bool(problems and not entry.spec.enabled)
            entries[name] = Entry(entry.spec._replace(**full), entry.problems + problems, fatal)  # type: ignore[arg-type]


class _Names:
    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self._entries = entries

    def find(self, wanted: str, step: str) -> list[str]:
        """By its path from the task folder or from the step, with or without its extension, or else by its title."""
        beside = os.path.normpath(os.path.join(os.path.dirname(step), wanted))
        if found := [path for path in (wanted, beside) if path in self._entries][:1]:
            return found
        by_stem, by_title = self._indexes
        return by_stem.get(wanted) or by_stem.get(beside) or by_title.get(wanted.casefold(), [])

    @cached_property
    def _indexes(self) -> tuple[Graph, Graph]:
        by_stem, by_title = defaultdict(list), defaultdict(list)
        for name, entry in self._entries.items():
            by_stem[os.path.splitext(name)[0]].append(name)
            by_title[entry.spec.title.casefold()].append(name)
        return by_stem, by_title


def _label(tag: WrittenTag) -> str:
    return f"@{tag.known.name if tag.known else tag.name}"


def _sole_origins(graph: Graph, entries: Mapping[str, Entry]) -> dict[str, str]:
    """For each task that runs only in the pipelines of one scheduled task or loop, that task."""
    origins: dict[str, str] = {}
    unseen = set(graph).union(*graph.values())
    for name in (name for start in graph for name in _depth_first(start, graph, unseen)):
        spec, found = entries[name].spec, {origins.get(named) for named in graph.get(name, ())}
        if _has_own_times(spec):
            origins[name] = name
        elif len(found) == 1 and (origin := found.pop()) and spec.queue is None and not _has_schedule(spec):
            origins[name] = origin
    return origins


def _never_meet(needs: list[str], origins: Mapping[str, str]) -> str:
    """The problem, if two of these belong to different pipelines."""
    by_origin = {origins[task]: task for task in needs if task in origins}
    if len(by_origin) < 2:
        return ""
    (one, first), (other, second), *_ = by_origin.items()
    which = "which" if (one, other) == (first, second) else f"but {one} and {other}"
    return (
        f"@needs names {first} and {second}, {which} each start a pipeline of their own and so never meet; "
        "replace the schedule of one with @after, or start both @after a third task"
    )


def _has_schedule(spec: TaskSpec) -> bool:
    return bool(set(spec.timing.schedules) - {MANUAL})


def _has_own_times(spec: TaskSpec) -> bool:
    return not spec.upstream and (spec.is_loop or _has_schedule(spec))


def _unresolved(wanted: str, found: list[str], entries: Mapping[str, Entry], suggest: bool) -> str:
    if len(found) > 1:
        return f"fits {', '.join(found[:5])}; give the full name"
    if found:
        return "names a listener; name a task"
    guess = close_match(wanted, entries) if suggest and len(entries) <= 1000 else ""
    return "names no task; " + (f"did you mean {guess}?" if guess else "give a task's name")


def _oversized(graph: Graph) -> Iterator[tuple[str, int]]:
    """Each step that is linked to too many tasks, with their number."""
    links = _reversed(graph)
    for name, named in graph.items():
        links.setdefault(name, []).extend(named)
    unseen = set(links)
    for start in graph:
        if len(linked := list(_depth_first(start, links, unseen))) > MAX_STEPS:
            yield from ((name, len(linked)) for name in linked if name in graph)


def _reversed(graph: Graph) -> Graph:
    dependents: Graph = {}
    for name, dependencies in graph.items():
        for dependency in dependencies:
            dependents.setdefault(dependency, []).append(name)
    return dependents


def _cycles(graph: Graph) -> list[set[str]]:
    """The groups of tasks that depend on each other, by Kosaraju's algorithm. graphlib would find only one."""
    dependents = _reversed(graph)
    unseen = set(graph)
    order = [name for start in graph for name in _depth_first(start, graph, unseen)]
    unseen = set(graph)
    groups = (set(_depth_first(start, dependents, unseen)) for start in reversed(order))
    return [group for group in groups if any(group.intersection(graph[name]) for name in group)]


def _depth_first(start: str, graph: Graph, unseen: set[str]) -> Iterator[str]:
    """Takes out of `unseen` the tasks that `start` leads to, and yields each once its own search is finished."""
    stack = [(start, False)]  # A long chain would be too deep for recursion.
    while stack:
        name, is_finished = stack.pop()
        if is_finished:
            yield name
        elif name in unseen:
            unseen.remove(name)
            stack += [(name, True), *((other, False) for other in graph.get(name, ()))]
