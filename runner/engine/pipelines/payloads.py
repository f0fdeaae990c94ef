"""A step's payload: the first job's inputs, overlaid by the results of the step's ancestors, the nearest last."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from runner.engine.pipelines.steps import NewStep
from runner.model.job import JobState
from runner.model.pipeline import Graph, Member, reachable


def payload_for(step: NewStep, graph: Graph, members: Sequence[Member], inputs: str | None) -> str | None:
    """`inputs` is the first job's payload. It is handed on as it is, unless there are results to add."""
    by_task = defaultdict(list)
    for member in members:
        by_task[member.task].append(member)
    results = [
        _as_object(own[0].result)
        for task in _ancestors(step, graph, by_task)
        if len(own := by_task[task]) == 1 and not own[0].is_one_of_several
    ]
    if not any(results):
        return inputs
    merged = _as_object(inputs)
    for result in results:
        merged |= result
    # A file name that is not UTF-8 has lone surrogates, which can only be stored as JSON escapes.
    return json.dumps(merged, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _ancestors(step: NewStep, graph: Graph, by_task: dict[str, list[Member]]) -> list[str]:
    """Those that have jobs here, the furthest first. Of those at one distance, the last in its tag comes last."""

    def parents(task: str) -> list[str]:
        caused_by = [member.parent_task for member in by_task[task] if member.parent_task]
        return caused_by or _joined(task, graph, by_task)

    found: list[str] = []
    seen = {step.task}
    level: Iterable[str] = [step.trigger.task] if step.trigger else _joined(step.task, graph, by_task)
    while level := [task for task in dict.fromkeys(level) if task in by_task and task not in seen]:
        found[:0] = level
        seen.update(level)
        level = [parent for task in level for parent in parents(task)]
    return found


def _joined(step: str, graph: Graph, by_task: dict[str, list[Member]]) -> list[str]:
    """What a join has waited for. For @finally, that includes what followed the named tasks, in starting order."""
    if step not in graph.steps:
        return []
    spec = graph.steps[step]
    followed = reachable(spec.finally_, lambda task: [n for n in graph.after(task) if not graph.steps[n].finally_])
    ran = [m for task in followed - set(spec.finally_) for m in by_task.get(task, ()) if m.state != JobState.SKIPPED]
    return [*spec.needs, *spec.finally_, *(member.task for member in sorted(ran, key=lambda member: member.job))]


def _as_object(text: str | None) -> dict[str, object]:
    value = json.loads(text or "null")
    return value if isinstance(value, dict) else {}
