"""Tells the launcher which parts of each job's payload to mask in its output."""

from runner.catalog.environment.payload_secrets import inherited, may_hold_secrets, payload_secrets
from runner.launcher.protocol import Start
from runner.model.pipeline import Graph
from runner.model.secrets import secret_texts
from runner.model.settings import Settings


def with_secrets(starts: list[Start], graph: Graph, settings: Settings) -> list[Start]:
    payloads = ",".join([start.payload for start in starts if start.payload])
    if not payloads:
        return starts
    if may_hold_secrets(payloads, set[str]().union(*{start.program.secrets for start in starts})):
        starts = [_with_own(start) for start in starts]
    return [_with_inherited(start, graph, settings) for start in starts] if graph.steps else starts


def _with_own(start: Start) -> Start:
    found = start.payload and payload_secrets(start.payload, start.program.secrets)
    return start._replace(secrets=tuple(found)) if found else start


def _with_inherited(start: Start, graph: Graph, settings: Settings) -> Start:
    """Only secrets that are in the payload are added, so the run learns of no others."""
    if not start.payload or start.follows or start.program.task not in graph.steps:
        return start
    declared, variables = inherited(start.program.task, graph.specs.get, settings)
    found = payload_secrets(start.payload, declared)
    for pair in variables:
        spellings = secret_texts([pair], declared)
        if any(text in start.payload for text in spellings):
            found |= spellings
    return start._replace(secrets=tuple(found))
