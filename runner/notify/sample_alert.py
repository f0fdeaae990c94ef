"""Sends a sample alert for `scriptrunner test-alert`: at once, to the real targets, and without storing it."""

from collections.abc import Iterator

from runner.model.errors import UserError
from runner.model.settings import Settings
from runner.model.task import TaskSpec
from runner.notify import targets, templates
from runner.notify.channels.sender import sender_class
from runner.notify.channels.table import Topic
from runner.notify.rules import mail_facts


def send_tests(spec: TaskSpec | None, settings: Settings) -> Iterator[tuple[bool, str]]:
    """Yields whether each step succeeded, and a line that says so."""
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
