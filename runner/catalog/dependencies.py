"""Resolves each @after to a task's full name, and finds the cycles."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from runner.catalog.header.comments import WrittenTag
from runner.config.files import problem
from runner.config.values import close_match, quote
from runner.model.task import Entry

Graph = dict[str, list[str]]  # For each task, the tasks that it leads to.


def resolve_after(entries: dict[str, Entry], tags: Mapping[str, WrittenTag]) -> None:
    """`tags` has each task's @after. Its entry is replaced by one with full names, or with problems."""
    by_stem: dict[str, list[str]] = {}
    by_title: dict[str, list[str]] = {}
    if any(wanted not in entries for name in tags for wanted in entries[name].spec.after):
        for name, entry in entries.items():
            by_stem.setdefault(os.path.splitext(name)[0], []).append(name)
            by_title.setdefault(entry.spec.title.casefold(), []).append(name)
    errors: dict[str, list[str]] = {}
    graph: Graph = {name: [] for name in tags}
    for name in tags:
        for wanted in entries[name].spec.after:
            beside = os.path.normpath(os.path.join(os.path.dirname(name), wanted))
            found = [path for path in (wanted, beside) if path in entries][:1]
            found = found or by_stem.get(wanted) or by_stem.get(beside) or by_title.get(wanted.casefold(), [])
            if len(found) == 1 and not entries[found[0]].spec.listener:
                graph[name] += found
            else:
                errors.setdefault(name, []).append(_unresolved(wanted, found, entries, suggest=len(errors) < 3))
    for cycle in _cycles(graph):
        members = ", ".join(sorted(cycle)[:10])
        for name in cycle:
            errors.setdefault(name, []).append(f"@after makes a cycle of {members}; remove one of its links")
    for name, tag in tags.items():
        entry = entries[name]
        problems = tuple(problem(tag.table or entry.spec.source.file, tag.line, text) for text in errors.get(name, ()))
        after = tuple(dict.fromkeys(graph[name])) or entry.spec.after
        if problems or after != entry.spec.after:
            fatal = entry.fatal or bool(problems and not entry.spec.enabled)
            entries[name] = Entry(replace(entry.spec, after=after), entry.problems + problems, fatal)


def _unresolved(wanted: str, found: list[str], entries: Mapping[str, Entry], suggest: bool) -> str:
    if len(found) > 1:
        return f"@after {quote(wanted)} fits {', '.join(found[:5])}; give the full name"
    if found:
        return f"@after {quote(wanted)} names a listener; name a task"
    guess = close_match(wanted, entries) if suggest and len(entries) <= 1000 else ""
    return f"@after {quote(wanted)} names no task; " + (f"did you mean {guess}?" if guess else "give a task's name")


def _cycles(graph: Graph) -> list[set[str]]:
    """The groups of tasks that depend on each other, by Kosaraju's algorithm. graphlib would find only one."""
    dependents: Graph = {}
    for name, dependencies in graph.items():
        for dependency in dependencies:
            dependents.setdefault(dependency, []).append(name)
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
