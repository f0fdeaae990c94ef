"""Keeps credentials out of messages and the log. The launcher has already masked @secret values in what runs wrote."""

import re
from urllib.parse import unquote

from runner.catalog.masking import masked, shown_url
from runner.model.settings import Settings
from runner.model.task import TaskSpec


def secrets_of(spec: TaskSpec | None, settings: Settings) -> list[str]:
    found = [*settings.notify, settings.smtp]
    if spec:
        found += [*spec.notify, spec.ping]
        found += [value for name, value in spec.env + spec.source.variables if name in spec.secrets]
    return found


def without_parts_of(url: str, text: str) -> str:
    """For what a library or a server says about a URL, which may quote any piece of it."""
    shown = shown_url(url)
    parts = {form for part in re.split("[:/@?&=,#]", url) for form in (part, unquote(part))}
    return masked(text, [part for part in parts if len(part) > 3 and part not in shown])
