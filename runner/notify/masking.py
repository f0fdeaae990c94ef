"""Keeps credentials out of messages and the log. The launcher has already masked @secret values in what runs wrote."""

import re
from urllib.parse import unquote

from runner.model.settings import Settings
from runner.model.task import TaskSpec

MASK = "***"

_CREDENTIALS = re.compile(r"://(?:[^/:@\s]{0,100}:(?!\d+/)\S{1,200}|[^/\s]{1,200})@")


def shown_url(url: str) -> str:
    """As `show` has it."""
    from runner.catalog.tags import BY_NAME

    return BY_NAME["notify"].show(url)


def secrets_of(spec: TaskSpec | None, settings: Settings) -> list[str]:
    found = [*settings.notify, settings.smtp]
    if spec:
        found += [*spec.notify, spec.ping]
        found += [value for name, value in spec.env + spec.source.variables if name in spec.secrets]
    return found


def masked(text: str, secrets: list[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _CREDENTIALS.sub(f"://{MASK}@", text)


def without_parts_of(url: str, text: str) -> str:
    """For what a library or a server says about a URL, which may quote any piece of it."""
    shown = shown_url(url)
    parts = {form for part in re.split("[:/@?&=,#]", url) for form in (part, unquote(part))}
    return masked(text, [part for part in parts if len(part) > 3 and part not in shown])
