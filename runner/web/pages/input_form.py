"""The form for a task's inputs: which control each gets, and what happens when it is sent."""

import json
from typing import NamedTuple

from starlette.responses import Response

from runner.catalog.environment.masking import masked, shown_input, task_secrets
from runner.config.inputs import checked_inputs, is_secret, payload_with
from runner.model.errors import WrongUse
from runner.model.input import Input
from runner.model.task import TaskSpec
from runner.operations import lookup
from runner.operations.project import Project
from runner.web.api import actions
from runner.web.api.queries import answer
from runner.web.params import Params

_CONTROLS = {"int": "number", "number": "number", "date": "date"}


class Field(NamedTuple):
    input: Input
    control: str  # `select`, or the type of an <input>.
    value: str  # What it starts with: the default, unless that holds a secret.

    @property
    def choices(self) -> tuple[str, ...]:
        return self.input.choices or ("true", "false")


def fields(project: Project, spec: TaskSpec) -> list[Field]:
    secrets = task_secrets(spec, project.settings)

    def field(declared: Input) -> Field:
        shown = masked(shown_input(declared, spec).default or "", secrets)
        value = shown if shown == declared.default else ""
        if declared.type in ("bool", "choice"):  # A checkbox cannot be left without a value.
            return Field(declared, "checkbox" if declared.type == "bool" and value else "select", value)
        return Field(declared, "password" if is_secret(declared, spec) else _CONTROLS.get(declared.type, "text"), value)

    return list(map(field, spec.inputs))


def submit(project: Project, params: Params) -> Response:
    """As `POST /api/run`, but each input is a text, and a refusal has a message for each field that is wrong."""
    params.only("task", "inputs")
    spec, texts = lookup.task(project, params.required("task")).spec, params.fields.get("inputs")
    if not (isinstance(texts, dict) and all(isinstance(text, str) for text in texts.values())):
        raise WrongUse("inputs must be an object of strings")
    # An empty field is left out. But where the user has deleted a text's default, the text is meant to be empty.
    prefilled = {field.input.name for field in fields(project, spec) if field.control == "text" and field.value}
    payload = payload_with(spec, None, {name: text for name, text in texts.items() if text or name in prefilled})
    faults = {}
    for declared in spec.inputs:
        try:
            checked_inputs(spec._replace(inputs=(declared,)), payload)
        except WrongUse as error:
            faults[declared.name] = str(error).removeprefix(f"{spec.name}: ")
    if faults:
        return answer({"error": f"nothing was started; correct {', '.join(faults)}", "fields": faults}, 400)
    return actions.run(project, Params.from_json(f'{{"task": {json.dumps(spec.name)}, "payload": {payload}}}'))
