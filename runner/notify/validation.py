"""Finds what would keep alerts from arriving, for `check` and `test-alert`. It imports only what is configured."""

import os
from collections.abc import Iterator

from runner.config.files import shown
from runner.model.errors import UserError
from runner.model.listing import Listing
from runner.model.settings import Settings
from runner.model.task import Problem, TaskSpec
from runner.notify import targets
from runner.notify.channels.sender import Mistake, sender_class
from runner.notify.channels.table import CHANNELS, Topic
from runner.notify.rules import mail_facts

_SAMPLE_FACTS: dict[str, dict[str, object]] = {
    "failed": {"run": 1, "status": "failed", "exit_code": 1, "failures": 1, "reason": "exit 1", "duration": 1},
    "recovered": {"run": 2, "status": "succeeded", "duration": 1},
    "overdue": {"expect_every": 1},
    "stuck": {"run": 3, "status": "running", "reason": "it has held up due times", "duration": 1},
    "broken": {"reason": "a.sh:2: unknown tag"},
    "fixed": {},
    "test": {},
}


def problems(listing: Listing) -> list[Problem]:
    """It sends nothing."""
    settings = listing.settings
    specs = [entry.spec for entry in listing.entries.values() if not entry.problems]
    mistakes: list[Mistake] = []
    for name, channel in CHANNELS.items():
        if any(channel.needs_check(spec, settings) for spec in (None, *specs)):
            mistakes += sender_class(name).check(settings, specs)
    found = [_located(mistake, settings) for mistake in dict.fromkeys(mistakes)]
    return list(dict.fromkeys([*found, *_template_problems(settings)]))


def _located(mistake: Mistake, settings: Settings) -> Problem:
    variable = f"SCRIPTRUNNER_{mistake.setting.upper()}"
    if mistake.setting and mistake.text and mistake.text in os.environ.get(variable, ""):
        return Problem(variable, None, mistake.message)
    file, text = mistake.file or os.path.join(settings.tasks, "scriptrunner.toml"), mistake.text or mistake.setting
    try:
        with open(file, errors="replace") as opened:
            lines = opened.read(1_000_000).split("\n")
    except OSError:
        lines = []
    return Problem(shown(file), next((n for n, line in enumerate(lines, 1) if text in line), None), mistake.message)


def _template_problems(settings: Settings) -> Iterator[Problem]:
    if not (folder := settings.alert_templates):
        return
    from runner.notify import templates

    if not any(os.path.lexists(os.path.join(folder, name)) for name in templates.TEMPLATES):
        message = f"{shown(folder)} has neither {' nor '.join(templates.TEMPLATES)}; add one, or unset it"
        yield _located(Mistake(message, "", setting="alert_templates"), settings)
    samples = [templates.sample(kind, f"{kind}.sh", settings, **facts) for kind, facts in _SAMPLE_FACTS.items()]
    for alerts in (samples, *([sample] for sample in samples)):
        if found := templates.compose(alerts, settings).problems:
            yield from found
            return


def send_tests(spec: TaskSpec | None, settings: Settings) -> Iterator[tuple[bool, str]]:
    """Send a sample alert at once, without storing it. Yields whether each step succeeded, and a line about it."""
    from runner.notify import templates

    if not (found := [target for topic in Topic for target in targets.find(topic, spec, settings)]):
        other = f"give {spec.name} a @notify tag" if spec else "name a task that has @notify, @ping or MAILTO"
        raise UserError(f"alerts have nowhere to go; set `notify` in scriptrunner.toml, or {other}")
    facts = {"title": spec.title, "group": spec.group} | mail_facts(spec, settings) if spec else {}
    alert = templates.sample("test", spec.name if spec else "", settings, **facts)
    yield from ((False, str(problem)) for problem in templates.compose([alert], settings).problems)
    for target in found:
        sender = sender_class(target.channel)(target, settings)
        try:
            sender.send_test(alert)
        except Exception as error:
            yield False, sender.explain(error)
        else:
            yield True, f"sent to {sender.shown_address()}"
