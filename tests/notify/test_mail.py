"""A crontab's MAILTO."""

import getpass
import shutil
import ssl
import subprocess
from contextlib import closing

import pytest

from runner.model.task import MAIL_ONLY_FAILURES
from runner.notify.channels import mail as mailing
from runner.notify.channels.sendable import Undelivered
from tests.notify.servers import Mail


def send(desk, to="ops@example.org", body=b"text\n", **facts):
    facts = {"command": "true", "user": "", "from": "", "content_type": ""} | facts
    mailing.send(to, facts, body, desk.settings)


def test_each_run_with_output_is_one_mail_through_sendmail(any_desk, sendmail):
    variables = {"MAILTO": "ops@example.org, root", "MAILFROM": "cron@example.org"}
    any_desk.task("a", command="PGPASSWORD=hunter3 dump postgresql://app:hunter2@db/x", variables=variables.items())
    any_desk.task("b", command="true", variables={"MAILTO": ""}.items())
    assert not any_desk.run("a", "failed")
    assert not any_desk.run("b", "succeeded", output=b"unheard\n")
    any_desk.run("a", "succeeded", output="één\n.\nFrom x\n".encode())
    any_desk.run("a", "failed", output=b"two ftp://me:hunter2@host\n")
    assert any_desk.drain() == []
    (args, first), (_, second) = sendmail.calls
    assert args == ["-FCronDaemon", "-i", "-f", "cron@example.org", "ops@example.org", "root"]
    assert first["Subject"] == f"Cron <{getpass.getuser()}@box> PGPASSWORD=*** dump postgresql://***@db/x"
    assert (first["From"], first["To"]) == ("Cron Daemon <cron@example.org>", "ops@example.org, root")
    assert (first.get_content(), second.get_content()) == ("één\n.\nFrom x\n", "two ftp://***@host\n")


def test_the_smtp_setting_comes_before_sendmail(desk, mail, sendmail):
    desk.configure(smtp=f"smtp://me:p%40ss@{mail.address}")
    send(desk, "root", user="backup")
    assert (mail.envelopes[0].mail_from, mail.envelopes[0].rcpt_tos) == ("backup@box", ["root@box"])
    assert (mail.logins, sendmail.calls) == ([("me", "p@ss")], [])


def test_a_password_is_not_sent_in_the_clear_to_another_machine(desk, mail, monkeypatch):
    monkeypatch.setattr(mailing, "_THIS_MACHINE", ())
    desk.configure(smtp=f"smtp://me:secret@{mail.address}")
    with pytest.raises(Undelivered, match="no STARTTLS"):
        send(desk)
    assert mail.logins == []


@pytest.mark.parametrize(
    "command", ["x\r\nBcc: eve@example.org", "=?utf-8?q?x=0ABcc:_eve?=", "é " * 200 + "x", "y" * 500]
)
def test_commands_and_output_stay_text(desk, mail, command):
    desk.configure(smtp=f"smtp://{mail.address}")
    send(desk, command=command, body=b"Bcc: eve\r\n.\r\n\xff\0" + b"x" * 5000 + b"\n", user="me")
    (message,) = mail.messages
    assert message["Subject"] == "Cron <me@box> " + command.replace("\r\n", "\\r\\n")
    assert (message["Bcc"], message.get_content_type()) == (None, "text/plain")
    assert message.get_content().splitlines() == ["Bcc: eve", ".", "\ufffd\ufffd" + "x" * 5000]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize(("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl")])
def test_a_password_goes_only_to_a_server_with_a_trusted_certificate(desk, tmp_path, monkeypatch, scheme, option):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setattr(mailing, "_THIS_MACHINE", ())
    with closing(Mail(**{option: context})) as mail:
        desk.configure(smtp=f"{scheme}://me:secret@{mail.address}")
        with pytest.raises(ssl.SSLCertVerificationError):
            send(desk)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        send(desk)
        assert (mail.logins, len(mail.messages)) == ([("me", "secret")], 1)


def test_content_type_is_taken_from_the_crontab(desk, sendmail):
    send(desk, body=b"<p>\xe9</p>", content_type="text/html; charset=latin-1")
    ((_, message),) = sendmail.calls
    assert (message.get_content_type(), message.get_content()) == ("text/html", "<p>é</p>")


@pytest.mark.parametrize("address", ["-oQ/tmp", "a@b -C/x", "/tmp/file", "|cmd", "a@b\nBcc: c", ","])
def test_an_address_cannot_pass_for_anything_else(desk, sendmail, address):
    with pytest.raises(Undelivered, match="MAILTO cannot be used"):
        send(desk, address)
    with pytest.raises(Undelivered, match="MAILFROM cannot be used"):
        send(desk, **{"from": address})
    assert sendmail.calls == []


def test_a_mail_waits_while_sendmail_fails(desk, sendmail):
    working = sendmail.program.read_text()
    sendmail.program.write_text("#!/bin/sh\necho the queue is full >&2; exit 75\n")
    desk.task("a", variables=[("MAILTO", "ops")])
    desk.run("a", "succeeded", output=b"text\n")
    assert desk.drain() == [f"cannot send to ops: {sendmail.program} exited with 75: the queue is full"]
    sendmail.program.write_text(working)
    assert (desk.drain(), len(sendmail.calls)) == ([], 1)


def test_a_refused_mail_or_recipient_holds_up_and_repeats_no_other(desk, mail):
    desk.configure(smtp=f"smtp://{mail.address}")
    desk.task("a", variables=[("MAILTO", "ops@example.org")])
    desk.task("b", variables=[("MAILTO", "nobody@example.org,dev@example.org")])
    for name, text in (("a", b"unwanted"), ("a", b"one"), ("b", b"two")):
        desk.run(name, "succeeded", output=text)
    assert any("refused nobody@example.org" in fault for fault in desk.drain())
    notice = "[The mail server refused the whole output. To read it: scriptrunner logs 1]"
    assert sorted(message.get_content().strip() for message in mail.messages) == [notice, "one", "two"]
    assert desk.waiting() == []


def test_a_mail_over_the_servers_limit_arrives_with_both_ends_of_the_output(desk):
    with closing(Mail(data_size_limit=100_000)) as mail:
        desk.configure(smtp=f"smtp://{mail.address}")
        desk.task("a", variables=[("MAILTO", "ops@example.org")])
        desk.run("a", "failed", output=b"first\n" + b"more\n" * 100_000 + b"last\n")
        (fault,) = desk.drain()
    lines = mail.messages[0].get_content().splitlines()
    assert (lines[0], lines[-1], desk.waiting()) == ("first", "last", [])
    assert "scriptrunner logs 1]" in "".join(lines) and "shortened" in fault


def test_a_line_with_cronies_flag_is_mailed_only_when_it_fails(desk, sendmail):
    desk.task("a", variables=[("MAILTO", "ops"), MAIL_ONLY_FAILURES])
    for status in ("succeeded", "failed"):
        desk.run("a", status, output=status.encode())
    desk.drain()
    assert [message.get_content().strip() for _, message in sendmail.calls] == ["failed"]
