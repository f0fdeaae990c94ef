"""Mails a crontab line's output to its MAILTO, as cron does."""

import os
import re
import shutil
import smtplib
import ssl
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from functools import partial
from urllib.parse import SplitResult, unquote, urlsplit

from runner.catalog.environment.accounts import account_for
from runner.catalog.environment.masking import masked
from runner.model.settings import Settings
from runner.model.task import TaskSpec
from runner.model.text import printable
from runner.notify.channels.alert_masking import secrets_of
from runner.notify.channels.errors import ContentRefused, PermanentError, SendError
from runner.notify.channels.sender import Mistake, Outgoing, Sender
from runner.notify.channels.table import mailto
from runner.store.alerts import Alert, AlertData
from runner.store.backends.database import Database
from runner.store.records import output, runs

SENDMAIL_FOLDERS = ("/usr/sbin", "/usr/lib")  # Searched after PATH.
_NO_SENDMAIL = "there is no sendmail here to mail the output; install one, or set `smtp` in scriptrunner.toml"

_TIMEOUT_S = 30
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_MAX_BATCH, _MAX_BATCH_BYTES = 50, 10_000_000
_EXCERPT_BYTES = 20_000  # If the server refuses an output, this much of each end is sent.
# An address goes into sendmail's arguments and a header, so it must not look like an option, a file or a pipe.
_ADDRESS = re.compile(r"\w[\w.+%='-]*(@[\w.-]+)?", re.ASCII)
_POLICY = policy.default.clone(cte_type="7bit", refold_source="none")


class MailSender(Sender):
    def prepare(self, db: Database, waiting: list[Alert], now: int) -> list[Outgoing]:
        messages, size = [], 0
        # Mails need no order, so one that keeps failing goes last.
        for mail in sorted(waiting, key=lambda mail: mail.refusals)[:_MAX_BATCH]:
            run = runs.get(db, mail.facts["run"])
            body = b"".join(chunk.data for chunk in output.read(db, mail.facts["run"]))
            body = body or b"The output was removed from the history before it could be mailed.\n"
            args = self.target.address, mail.facts | {"host": run.host} if run else mail.facts, body, self.settings
            messages.append(Outgoing([mail], partial(send, *args), _fallbacks(*args)))
            if (size := size + len(body)) > _MAX_BATCH_BYTES:
                break
        return messages

    def send_test(self, alert: Alert) -> None:
        body = f"This is a test. The output of {alert.facts['task']} will arrive here.\n".encode()
        send(self.target.address, alert.facts, body, self.settings)

    @staticmethod
    def check(settings: Settings, specs: Sequence[TaskSpec]) -> Iterator[Mistake]:
        try:
            if settings.smtp:
                server(settings.smtp)
        except SendError as error:
            yield Mistake(str(error), settings.smtp, setting="smtp")
        uses = [(spec.source.file, to, spec.source.variables) for spec in specs for to in mailto(spec, settings)]
        for file, to, variables in dict.fromkeys(uses):
            if not (settings.smtp or sendmail()):
                yield Mistake(f"MAILTO is set, but {_NO_SENDMAIL}", to, file=file)
            for name, value in variables:
                try:
                    if name in ("MAILTO", "MAILFROM") and value.strip():
                        addresses(name, value)
                except SendError as error:
                    yield Mistake(str(error), value, file=file)

    def shown_address(self) -> str:
        return self.target.address

    def secret_url(self) -> str:
        return self.settings.smtp


def sendmail() -> str | None:
    return shutil.which("sendmail") or shutil.which("sendmail", path=os.pathsep.join(SENDMAIL_FOLDERS))


def addresses(name: str, value: str) -> list[str]:
    found = value.replace(",", " ").split()
    if not (found and all(map(_ADDRESS.fullmatch, found))) or (name == "MAILFROM" and len(found) > 1):
        form = "one plain address" if name == "MAILFROM" else "plain addresses with commas between them"
        raise SendError(f"{name} cannot be used; write {form}, such as ops@example.org")
    return found


def server(url: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("smtp", "smtps") and parts.hostname and parts.port != 0 and parts.path in ("", "/"):
            return parts
    except ValueError:
        pass
    raise SendError(
        "the `smtp` setting cannot be read; write smtp://HOST:PORT or smtps://USER:PASSWORD@HOST:PORT, with %-escapes "
        "for special characters"
    )


def _fallbacks(to: str, facts: AlertData, body: bytes, settings: Settings) -> Iterator[partial[None]]:
    note = f"[The mail server refused the whole output. To read it: scriptrunner logs {facts['run']}]\n".encode()
    facts = facts | {"content_type": ""}
    if len(body) > 2 * _EXCERPT_BYTES:
        body = _masked(body, settings)
        yield partial(send, to, facts, b"%b\n%b%b" % (body[:_EXCERPT_BYTES], note, body[-_EXCERPT_BYTES:]), settings)
    yield partial(send, to, facts, note, settings)
    yield partial(send, to, facts | {"command": f"run {facts['run']}"}, note, settings)


def _masked(body: bytes, settings: Settings) -> bytes:
    """Masks the runner's secrets. The launcher has already masked the task's own."""
    return masked(body.decode(errors="surrogateescape"), secrets_of(None, settings)).encode(errors="surrogateescape")


def send(to: str, facts: AlertData, body: bytes, settings: Settings) -> None:
    host = printable(facts.get("host") or settings.host_name)
    domain = re.sub(r"[^A-Za-z0-9.-]", "-", host)
    user = facts["user"] or account_for("").pw_name
    recipients = addresses("MAILTO", to)
    (author,) = addresses("MAILFROM", facts["from"]) if facts["from"] else [re.sub(r"[^A-Za-z0-9._-]", "_", user)]
    if settings.smtp:  # A local sendmail completes bare names by itself.
        author, *recipients = [name if "@" in name else f"{name}@{domain}" for name in (author, *recipients)]

    subject = printable(f"Cron <{user}@{host.partition('.')[0]}> {facts['command'][:500]}".expandtabs(1))
    message = EmailMessage(_POLICY)
    # Set raw, since the parser would decode what looks like an encoded word, line ends included.
    is_plain = subject.isascii() and "=?" not in subject
    message.set_raw("Subject", subject if is_plain else Header(subject, "utf-8", header_name="Subject").encode())
    message.set_raw("From", f"Cron Daemon <{author}>")
    message.set_raw("To", ",\n ".join(recipients) if len(to) > 500 else ", ".join(recipients))
    message["Date"], message["Message-ID"] = formatdate(localtime=True), make_msgid(domain=domain)
    message["Auto-Submitted"] = "auto-generated"
    body = _masked(body, settings)
    if (content_type := printable(facts["content_type"])) and content_type.isascii():
        message.set_content(body, "text", "plain")
        del message["Content-Type"]
        message.set_raw("Content-Type", content_type)
    else:
        message.set_content(body.decode(errors="replace").replace("\0", "\ufffd"))

    if settings.smtp:
        _by_smtp(server(settings.smtp), domain, author, recipients, message)
    else:
        _by_sendmail(facts["from"] and author, recipients, message)


def _by_sendmail(author: str, recipients: list[str], message: EmailMessage) -> None:
    if not (program := sendmail()):
        raise SendError(_NO_SENDMAIL)
    with tempfile.TemporaryFile() as log:
        # Its output goes to a file, since a delivery in the background would hold a pipe open.
        done = subprocess.run(
            [program, "-FCronDaemon", "-i", *(("-f", author) if author else ()), *recipients],
            input=message.as_bytes(),
            stdout=log,
            stderr=log,
            timeout=_TIMEOUT_S,
        )
        if done.returncode:
            log.seek(0)
            cause = f"{program} exited with {done.returncode}: {log.read(500).decode(errors='replace')}"
            raise ContentRefused(cause, is_certain=False)


def _by_smtp(url: SplitResult, domain: str, author: str, recipients: list[str], message: EmailMessage) -> None:
    host = url.hostname or ""
    if url.scheme == "smtps":
        client: smtplib.SMTP = smtplib.SMTP_SSL(
            host, url.port or 465, domain, timeout=_TIMEOUT_S, context=ssl.create_default_context()
        )
    else:
        client = smtplib.SMTP(host, url.port or (587 if url.username else 25), domain, _TIMEOUT_S)
    try:
        client.ehlo_or_helo_if_needed()
        if url.scheme == "smtp":
            _start_tls(client, verify=bool(url.username) and host not in _THIS_MACHINE)
        if url.username:
            client.login(unquote(url.username), unquote(url.password or ""))
        refused = client.sendmail(author, recipients, message.as_bytes(policy=_POLICY.clone(linesep="\r\n")))
        with suppress(OSError):  # The mail was taken.
            client.quit()
    except smtplib.SMTPResponseException as error:
        # A server that announces its size limit answers 552 before it has seen the mail.
        if error.smtp_code == 552 or (isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500):
            raise ContentRefused(str(error), is_certain=True) from None
        raise
    finally:
        client.close()
    if refused:
        raise PermanentError(f"the server refused {', '.join(refused)}, and took the mail for the others")


def _start_tls(client: smtplib.SMTP, verify: bool) -> None:
    """With `verify`, a valid certificate is required. Otherwise any encryption that the server offers is used."""
    if verify and not client.has_extn("starttls"):
        raise SendError("the server offers no STARTTLS, so it was not given the password; use smtps:// or its TLS port")
    if client.has_extn("starttls"):
        context = ssl.create_default_context()
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        client.starttls(context=context)
        client.ehlo()
