"""Finds what would keep alerts from arriving. It sends nothing, and imports only what is configured."""

import os
from collections.abc import Iterator

from runner.catalog.environment.masking import shown_url
from runner.config.files import shown
from runner.model.listing import Listing
from runner.model.settings import Settings
from runner.model.task import Problem, TaskSpec
from runner.notify.channels.sender import SendError
from runner.notify.targets import mail_to

_SAMPLE_FACTS: dict[str, dict[str, object]] = {
    "failed": {"run": 1, "status": "failed", "exit_code": 1, "failures": 1, "reason": "exit 1", "duration": 1},
    "recovered": {"run": 2, "status": "succeeded", "duration": 1},
    "overdue": {"expect_every": 1},
    "broken": {"reason": "a.sh:2: unknown tag"},
    "fixed": {},
    "test": {},
}


def problems(listing: Listing) -> list[Problem]:
    settings = listing.settings
    specs = [entry.spec for entry in listing.entries.values() if not entry.problems]
    found = [*_urls(settings, specs), *_mail(settings, specs), *_templates(settings)]
    return list(dict.fromkeys(found))


def _place(file: str, text: str, message: str) -> Problem:
    """At the first line that holds the text."""
    try:
        with open(file, errors="replace") as opened:
            lines = opened.read(1_000_000).split("\n")
    except OSError:
        lines = []
    return Problem(shown(file), next((number for number, line in enumerate(lines, 1) if text in line), None), message)


def _setting(settings: Settings, name: str, text: str, message: str) -> Problem:
    if text and text in os.environ.get(variable := f"SCRIPTRUNNER_{name.upper()}", ""):
        return Problem(variable, None, message)
    return _place(os.path.join(settings.tasks, "scriptrunner.toml"), text or name, message)


def _urls(settings: Settings, specs: list[TaskSpec]) -> Iterator[Problem]:
    if not (urls := {*settings.notify, *(url for spec in specs for url in spec.notify)}):
        return
    from runner.notify.channels import apprise

    refused = {url: f"{shown_url(url)}: {apprise.REFUSAL}" for url in urls if apprise.service(url) is None}
    yield from (_setting(settings, "notify", url, refused[url]) for url in settings.notify if url in refused)
    for spec in specs:
        yield from (_place(spec.source.file, url, refused[url]) for url in spec.notify if url in refused)


def _mail(settings: Settings, specs: list[TaskSpec]) -> Iterator[Problem]:
    wanted = {(spec.source.file, to, spec.source.variables): None for spec in specs if (to := mail_to(spec))}
    if not (wanted or settings.smtp):
        return
    from runner.notify.channels import mail

    try:
        if settings.smtp:
            mail.server(settings.smtp)
    except SendError as error:
        yield _setting(settings, "smtp", settings.smtp, str(error))
    for file, to, variables in wanted:
        if not (settings.smtp or mail.sendmail()):
            yield _place(file, to, f"MAILTO is set, but {mail._NO_SENDMAIL}")
        for name, value in variables:
            try:
                if name in ("MAILTO", "MAILFROM") and value.strip():
                    mail.addresses(name, value)
            except SendError as error:
                yield _place(file, value, str(error))


def _templates(settings: Settings) -> Iterator[Problem]:
    if not (folder := settings.alert_templates):
        return
    from runner.notify import templates

    if not any(os.path.lexists(os.path.join(folder, name)) for name in templates.TEMPLATES):
        names = " nor ".join(templates.TEMPLATES)
        yield _setting(settings, "alert_templates", "", f"{shown(folder)} has neither {names}; add one, or unset it")
    samples = [templates.sample(kind, f"{kind}.sh", settings, **facts) for kind, facts in _SAMPLE_FACTS.items()]
    for alerts in (samples, *([sample] for sample in samples)):
        if found := templates.compose(alerts, settings).problems:
            yield from found
            return
