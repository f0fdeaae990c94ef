"""Sends a test alert at once, in the ways that a real one would go, and stores nothing."""

from collections.abc import Callable, Iterator
from functools import partial

from runner.model.errors import UserError
from runner.model.settings import Settings
from runner.model.task import TaskSpec
from runner.notify import templates
from runner.notify.channels import apprise, healthchecks, mail
from runner.notify.channels.sender import explained, shown
from runner.notify.rules import mail_facts
from runner.notify.targets import Channel, mail_to, notified, target
from runner.store.alerts import Target


def send_tests(spec: TaskSpec | None, settings: Settings) -> Iterator[tuple[bool, str]]:
    """Whether each step went well, and a line that says so."""
    name = spec.name if spec else ""
    about = {"title": spec.title, "group": spec.group} if spec else {}
    test = [templates.sample("test", name, settings, **about)]
    ways: list[tuple[Target, Callable[[], None]]] = [
        (each, partial(apprise.send, each.address, apprise.compose(each.address, test, settings)))
        for each in notified(spec, settings)
    ]
    if spec and spec.ping:
        ways.append((target(Channel.PING, spec.ping), partial(healthchecks.send, spec.ping, "log", "This is a test.")))
    if spec and (to := mail_to(spec)):
        body = f"This is a test. The output of {name} will arrive here.\n".encode()
        ways.append((target(Channel.MAIL, to), partial(mail.send, to, mail_facts(spec, settings), body, settings)))
    if not ways:
        other = f"give {name} a @notify tag" if spec else "name a task that has @notify, @ping or MAILTO"
        raise UserError(f"alerts have nowhere to go; set `notify` in scriptrunner.toml, or {other}")
    yield from ((False, str(problem)) for problem in templates.compose(test, settings).problems)
    for each, send in ways:
        try:
            send()
        except Exception as error:
            yield False, explained(error, each, settings)
        else:
            yield True, f"sent to {shown(each)}"
