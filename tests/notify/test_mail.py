"""A crontab's MAILTO."""

import os
import pwd
import shutil
import ssl
import subprocess
from contextlib import closing

import pytest

from runner.model.task import MAIL_ONLY_FAILURES
from runner.notify.channels import mail as mailing
from runner.notify.channels.errors import SendError
from tests.notify.servers import Mail


def send(host, to="ops@example.org", body=b"text\n", **facts):
    facts = {"command": "true", "user": "", "from": "", "content_type": ""} | facts
    mailing.send(to, facts, body, host.settings)


def test_each_run_with_output_is_one_mail_through_sendmail(any_host, sendmail):
    variables = {"MAILTO": "ops@example.org, root", "MAILFROM": "cron@example.org"}
    any_host.task("a", command="PGPASSWORD=hunter3 dump postgresql://app:hunter2@db/x", variables=variables.items())
    any_host.task("b", command="true", variables={"MAILTO": ""}.items())
    assert not any_host.run("a", "failed")
    assert not any_host.run("b", "succeeded", output=b"unheard\n")
    any_host.run("a", "succeeded", output="één\n.\nFrom x\n".encode())
    any_host.run("a", "failed", output=b"two ftp://me:hunter2@host\n")
    assert any_host.drain() == []
    (args, first), (_, second) = sendmail.calls
    assert args == ["-FCronDaemon", "-i", "-f", "cron@example.org", "ops@example.org", "root"]
    assert (
        first["Subject"] == f"Cron <{pwd.getpwuid(os.geteuid()).pw_name}@box> PGPASSWORD=*** dump postgresql://***@db/x"
    )
    assert (first["From"], first["To"]) == ("Cron Daemon <cron@example.org>", "ops@example.org, root")
    assert (first.get_content(), second.get_content()) == ("één\n.\nFrom x\n", "two ftp://***@host\n")


def test_the_smtp_setting_comes_before_sendmail(host, mail, sendmail):
    host.configure(smtp=f"smtp://me:p%40ss@{mail.address}")
    send(host, "root", user="backup")
    assert (mail.envelopes[0].mail_from, mail.envelopes[0].rcpt_tos) == ("backup@box", ["root@box"])
    assert (mail.logins, sendmail.calls) == ([("me", "p@ss")], [])


def test_a_password_is_not_sent_in_the_clear_to_another_machine(host, mail, monkeypatch):
    monkeypatch.setattr(mailing, "_THIS_MACHINE", ())
    host.configure(smtp=f"smtp://me:secret@{mail.address}")
    with pytest.raises(SendError, match="no STARTTLS"):
        send(host)
    assert mail.logins == []


@pytest.mark.parametrize(
    "command", ["x\r\nBcc: eve@example.org", "=?utf-8?q?x=0ABcc:_eve?=", "é " * 200 + "x", "y" * 500]
)
def test_commands_and_output_stay_text(host, mail, command):
    host.configure(smtp=f"smtp://{mail.address}")
    send(host, command=command, body=b"Bcc: eve\r\n.\r\n\xff\0" + b"x" * 5000 + b"\n", user="me")
    (message,) = mail.messages
    assert message["Subject"] == "Cron <me@box> " + command.replace("\r\n", "\\r\\n")
    assert (message["Bcc"], message.get_content_type()) == (None, "text/plain")
    assert message.get_content().splitlines() == ["Bcc: eve", ".", "\ufffd\ufffd" + "x" * 5000]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
@pytest.mark.parametrize(("scheme", "option"), [("smtp", "tls_context"), ("smtps", "ssl")])
def test_a_password_goes_only_to_a_server_with_a_trusted_certificate(host, tmp_path, monkeypatch, scheme, option):
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setattr(mailing, "_THIS_MACHINE", ())
    with closing(Mail(**{option: context})) as mail:
        host.configure(smtp=f"{scheme}://me:secret@{mail.address}")
        with pytest.raises(ssl.SSLCertVerificationError):
            send(host)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        send(host)
        assert (mail.logins, len(mail.messages)) == ([("me", "secret")], 1)


def test_content_type_is_taken_from_the_crontab(host, sendmail):
    send(host, body=b"<p>\xe9</p>", content_type="text/html; charset=latin-1")
    ((_, message),) = sendmail.calls
    assert (message.get_content_type(), message.get_content()) == ("text/html", "<p>é</p>")


@pytest.mark.parametrize("address", ["-oQ/tmp", "a@b -C/x", "/tmp/file", "|cmd", "a@b\nBcc: c", ","])
def test_an_address_cannot_pass_for_anything_else(host, sendmail, address):
    with pytest.raises(SendError, match="MAILTO cannot be used"):
        send(host, address)
    with pytest.raises(SendError, match="MAILFROM cannot be used"):
        send(host, **{"from": address})
    assert sendmail.calls == []


def test_a_mail_waits_while_sendmail_fails(host, sendmail):
    working = sendmail.program.read_text()
    sendmail.program.write_text("#!/bin/sh\necho the queue is full >&2; exit 75\n")
    host.task("a", variables=[("MAILTO", "ops")])
    host.run("a", "succeeded", output=b"text\n")
    assert host.drain() == [f"cannot send to ops: {sendmail.program} exited with 75: the queue is full"]
    sendmail.program.write_text(working)
    assert (host.drain(), len(sendmail.calls)) == ([], 1)


def test_a_refused_mail_or_recipient_holds_up_and_repeats_no_other(host, mail):
    host.configure(smtp=f"smtp://{mail.address}")
    host.task("a", variables=[("MAILTO", "ops@example.org")])
    host.task("b", variables=[("MAILTO", "nobody@example.org,dev@example.org")])
    for name, text in (("a", b"unwanted"), ("a", b"one"), ("b", b"two")):
        host.run(name, "succeeded", output=text)
    assert any("refused nobody@example.org" in fault for fault in host.drain())
    notice = "[The mail server refused the whole output. To read it: scriptrunner logs 1]"
    assert sorted(message.get_content().strip() for message in mail.messages) == [notice, "one", "two"]
    assert host.waiting() == []


def test_a_mail_over_the_servers_limit_arrives_with_both_ends_of_the_output(host):
    with closing(Mail(data_size_limit=100_000)) as mail:
        host.configure(smtp=f"smtp://{mail.address}")
        host.task("a", variables=[("MAILTO", "ops@example.org")])
        host.run("a", "failed", output=b"first\n" + b"more\n" * 100_000 + b"last\n")
        (fault,) = host.drain()
    lines = mail.messages[0].get_content().splitlines()
    assert (lines[0], lines[-1], host.waiting()) == ("first", "last", [])
    assert "scriptrunner logs 1]" in "".join(lines) and "shortened" in fault


def test_a_line_with_cronies_flag_is_mailed_only_when_it_fails(host, sendmail):
    host.task("a", variables=[("MAILTO", "ops"), MAIL_ONLY_FAILURES])
    for status in ("succeeded", "failed"):
        host.run("a", status, output=status.encode())
    host.drain()
    assert [message.get_content().strip() for _, message in sendmail.calls] == ["failed"]
