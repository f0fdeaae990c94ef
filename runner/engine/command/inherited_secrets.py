"""A step's payload comes from the tasks before it, so what is secret for them is masked in its output too."""

import json

from runner.catalog.environment.variables import environment_key, known_variables
from runner.launcher.protocol import Start
from runner.model.input import Input
from runner.model.pipeline import Graph, reachable
from runner.model.secrets import secret_texts
from runner.model.settings import Settings


def with_inherited_secrets(start: Start, graph: Graph, settings: Settings) -> Start:
    """Only secrets that are in the payload are added, so the run learns of no others."""
    if not start.payload or start.follows or start.program.task not in graph.steps:
        return start
    specs = [graph.specs[name] for name in reachable([start.program.task], graph.before) if name in graph.specs]
    declared = {name for spec in specs for name in spec.secrets}
    distinct = {environment_key(spec): spec for spec in specs}.values()
    variables = {pair for spec in distinct for pair in known_variables(spec, settings)}
    found: set[str] = set()
    for pair in [*variables, *_as_inputs(start.payload)]:
        spellings = secret_texts([pair], declared)
        if any(text in start.payload for text in spellings):
            found |= spellings
    return start._replace(secrets=tuple(found))


def _as_inputs(payload: str) -> list[tuple[str, str]]:
    """The variables that its keys would give, whether or not this step declares them."""
    given = json.loads(payload, parse_int=str)
    pairs = given.items() if isinstance(given, dict) else ()
    return [(Input(name).variable, value) for name, value in pairs if isinstance(value, str)]
