"""Resolves each @after to a task's full name, and finds the cycles."""

import os
from collections.abc import Mapping
from dataclasses import replace

from runner.catalog.header.comments import WrittenTag
from runner.config.files import problem
from runner.config.values import close_match, quote
from runner.model.task import Entry


def resolve_after(entries: dict[str, Entry], tags: Mapping[str, WrittenTag]) -> None:
    """Replaces each entry that `tags` names."""
    short: dict[str, list[str]] = {}
    titles: dict[str, list[str]] = {}
    if any(wanted not in entries for name in tags for wanted in entries[name].spec.after):
        for name, entry in entries.items():
            short.setdefault(os.path.splitext(name)[0], []).append(name)
            titles.setdefault(entry.spec.title.casefold(), []).append(name)
    errors: dict[str, list[str]] = {}
    graph: dict[str, list[str]] = {name: [] for name in tags}
    for name in tags:
        for wanted in entries[name].spec.after:
            beside = os.path.normpath(os.path.join(os.path.dirname(name), wanted))
            found = [path for path in (wanted, beside) if path in entries][:1]
            found = found or short.get(wanted) or short.get(beside) or titles.get(wanted.casefold(), [])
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


def _cycles(graph: dict[str, list[str]]) -> list[list[str]]:
    """The strongly connected parts that hold a cycle, by Kosaraju's two passes; without recursion, for long chains."""
    finished: list[str] = []
    seen: set[str] = set()
    stack = [(name, False) for name in graph]
    while stack:
        name, done = stack.pop()
        if done:
            finished.append(name)
        elif name not in seen:
            seen.add(name)
            stack += [(name, True), *((other, False) for other in graph[name] if other in graph)]
    followers: dict[str, list[str]] = {}
    for name, others in graph.items():
        for other in others:
            followers.setdefault(other, []).append(name)
    cycles = []
    for start in reversed(finished):
        part = [start] if start in seen else []
        seen.discard(start)
        for name in part:
            fresh = seen.intersection(followers.get(name, ()))
            seen -= fresh
            part += fresh
        if len(part) > 1 or (part and start in graph[start]):
            cycles.append(part)
    return cycles
