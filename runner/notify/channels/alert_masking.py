"""Keeps a task's secrets and the configured URLs out of messages and the log."""

import re
from urllib.parse import unquote

from runner.catalog.environment.masking import masked, shown_url, task_secrets
from runner.catalog.environment.variables import runner_environment
from runner.model.secrets import secret_texts
from runner.model.settings import Settings
from runner.model.task import TaskSpec
from runner.notify.channels.table import CHANNELS


def secrets_of(spec: TaskSpec | None, settings: Settings) -> list[str]:
    channels = [channel for channel in CHANNELS.values() if channel.has_secret_addresses]
    urls = [url for channel in channels for owner in (None, spec) for url in channel.addresses(owner, settings)]
    variables = task_secrets(spec, settings) if spec else secret_texts(runner_environment().items())
    return [*dict.fromkeys(urls), settings.smtp, *variables]


def without_parts_of(url: str, text: str) -> str:
    """For what a library or a server says about a URL, which may quote any piece of it."""
    shown = shown_url(url)
    parts = {form for part in re.split("[:/@?&=,#]", url) for form in (part, unquote(part))}
    return masked(text, [part for part in parts if len(part) > 3 and part not in shown])
