"""What runs were given and what they gave back, with secrets masked for display."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from runner.catalog.environment.masking import is_secret, shown_words
from runner.catalog.environment.payload_secrets import inherited, payload_secrets
from runner.engine.command.job_inputs import input_variables
from runner.model.errors import WrongUse
from runner.model.patterns import lazy_pattern
from runner.model.run import Run, RunDetails
from runner.model.secrets import MASK, secret_texts
from runner.model.task import TaskSpec
from runner.operations.history.job_masking import JobMask, spec_for_masking
from runner.operations.project import Project
from runner.store import tasks
from runner.store.records import runs

_NAMED_VALUE = lazy_pattern(r"(-*([\w-]+)=).+", re.DOTALL)


def shown(project: Project, found: Sequence[Run]) -> list[RunDetails]:
    stored = runs.details(project.state.db, [run.id for run in found])
    return masked_for(project, [(run.task, stored.get(run.id, RunDetails())) for run in found])


def masked_for(project: Project, found: Sequence[tuple[str, RunDetails]]) -> list[RunDetails]:
    """Each comes with the name of its task."""
    db = project.state.db

    @cache
    def spec_of(name: str) -> TaskSpec:
        id = tasks.id_named(db, name) or 0
        return spec_for_masking(project.settings, name, tasks.anywhere(db, project.state.host, [id]).get(id))

    @cache
    def of_task(name: str) -> tuple[TaskSpec, set[str], JobMask]:
        declared, variables = inherited(name, spec_of, project.settings)
        secrets = secret_texts(variables, declared)
        return spec_of(name)._replace(secrets=tuple(declared)), secrets, JobMask(secrets, declared)

    def masked(task: str, details: RunDetails) -> RunDetails:
        if not (details.payload or details.args or details.result):
            return details
        spec, secrets, mask = of_task(task)
        # A secret of the payload or an input may come back in the result, under any name.
        own = payload_secrets(details.payload, spec.secrets) if details.payload and details.result else set()
        with suppress(WrongUse):
            own |= secret_texts(input_variables(spec, details.payload).items(), spec.secrets)
        if own:
            mask = JobMask(secrets := secrets | own, spec.secrets)
        return details._replace(
            payload=details.payload and mask.document(details.payload),
            args=details.args and json.dumps(_shown_args(json.loads(details.args), spec, secrets)),
            result=details.result and mask.document(details.result),
        )

    return [masked(task, details) for task, details in found]


def _shown_args(args: Sequence[str], spec: TaskSpec, secrets: set[str]) -> list[str]:
    def one(before: str, arg: str) -> str:
        if before.startswith("--") and "=" not in before and is_secret(before[2:], spec) and arg[:1] != "-":
            return MASK
        named = _NAMED_VALUE.fullmatch(arg)
        return named[1] + MASK if named and is_secret(named[2], spec) else shown_words(arg, spec, secrets)

    return list(map(one, ["", *args], args))


def in_short(document: str | None) -> str:
    """A payload or a result on one line. An object is written as NAME=VALUE pairs."""

    def text(value: object) -> str:
        return value if isinstance(value, str) and value.split() == [value] else json.dumps(value, ensure_ascii=False)

    value = json.loads(document or "null")
    if isinstance(value, dict):
        return " ".join(f"{name}={text(item)}" for name, item in value.items())
    return "" if value is None else text(value)
