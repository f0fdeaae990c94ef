"""Stored alerts reach real servers."""

import base64
import os
import threading
import uuid
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest

from runner.notify.channels.table import CHANNELS, Topic
from runner.notify.targets import GIVE_UP_AFTER_MS, LEASE_MS, find
from runner.notify.templates import sample
from runner.store import alerts
from tests.harness import wait_for


def sender_to(web):
    """This test's own sender, while it waits for the server's answer."""
    wait_for(lambda: web.seen)
    (sender,) = [
        process
        for process in psutil.process_iter(["ppid", "cmdline"])
        if process.info["ppid"] == os.getpid()
        and "runner.notify.delivery" in (process.info["cmdline"] or ())
        and any(web.address.endswith(f":{link.raddr.port}") for link in process.net_connections() if link.raddr)
    ]
    return sender


def test_tasks_that_fail_together_make_one_message(host, web):
    host.configure(notify=(web.url,))
    for number in range(50):
        host.task(f"t{number}")
        host.run(f"t{number}", "failed", message="no database")
    assert host.drain() == []
    (message,) = web.messages
    assert (message["title"], message["type"]) == ("[box] 50 tasks failed", "failure")
    assert "t39 failed: no database\nAnd 10 more. They are about t40, t41, " in message["message"]


def test_a_server_that_is_down_loses_nothing_and_repeats_nothing_elsewhere(any_host, web, other_web):
    web.status = 503
    any_host.task("a", notify=(f"json://me:hunter2@{web.address}/secret-path", other_web.url))
    any_host.run("a", "failed")
    (fault,) = any_host.drain()
    assert fault.startswith(f"cannot send to json://{web.address}/***: ") and "503" in fault
    assert "hunter2" not in str(any_host.faults) and "secret-path" not in str(any_host.faults)
    web.status = 200
    assert any_host.drain() == []
    assert (web.titles, other_web.titles, any_host.waiting()) == (["a failed"], ["a failed"], [])


def test_a_silent_server_holds_up_no_other_and_a_stop_repeats_nothing(host, web, other_web):
    web.gate.clear()
    host.task("a", notify=(web.url, other_web.url))
    host.skip(-60_000)
    host.run("a", "failed")
    host.skip(60_000)
    outbox = host.outbox()
    outbox.start()
    wait_for(lambda: web.seen and other_web.taken)
    assert "127.0.0.1" not in " ".join(sender_to(web).cmdline())
    outbox.stop()
    assert host.drain() == []  # The next runner leaves the target to the sender that has it.
    web.gate.set()
    wait_for(lambda: not host.waiting())
    assert (len(web.seen), len(other_web.seen)) == (1, 1)


def test_a_sender_that_is_killed_loses_nothing(host, web):
    web.gate.clear()
    host.task("a", ping=f"http://{web.address}/p")
    host.run("a", "lost")
    outbox = host.outbox()
    outbox.start()
    sender_to(web).kill()
    wait_for(lambda: "it was killed" in str(host.faults))
    outbox.stop()
    web.gate.set()
    host.drain()
    wait_for(lambda: not host.waiting())
    assert len(web.seen) == 2


def test_a_failed_ping_is_tried_again_by_itself(host, web):
    web.status = 500
    host.task("a", ping=f"http://{web.address}/p")
    host.run("a", "succeeded")
    outbox = host.outbox()
    outbox.start()
    wait_for(lambda: any(host.faults.values()))
    web.status = 200
    wait_for(lambda: len(web.taken) == 2 and not any(host.faults.values()))
    outbox.stop()
    assert web.paths == ["/p/start", "/p"]


def test_what_a_dead_host_held_is_sent_when_its_lease_ends(host, web):
    host.task("a", ping=f"http://{web.address}/p")
    host.run("a", "succeeded")
    with host.db.write():
        alerts.lease(host.db, alerts.targets_with_work(host.db, ""), "dead", host.state.now() + LEASE_MS)
    host.drain()
    assert web.seen == []
    host.skip(LEASE_MS)
    host.drain()
    assert web.paths == ["/p/start", "/p"]


def test_hosts_that_race_send_each_alert_once(cluster, web):
    hosts = [cluster() for _ in range(3)]
    for host in hosts:
        host.task("a", notify=(web.url,), expect_every=1)
    threads = [threading.Thread(target=host.drain) for host in hosts]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert web.titles == ["a is overdue"]


def test_alerts_follow_a_corrected_url(host, web, other_web):
    host.task("a", notify=("jsno://typo", other_web.url))
    host.run("a", "failed")
    host.task("a", notify=(web.url, other_web.url))
    host.drain()
    assert (web.titles, other_web.titles, host.waiting()) == (["a failed"], ["a failed"], [])


def test_giving_up_is_reported(host, web):
    web.status = 500
    host.task("a", ping=f"http://{web.address}/p")
    host.skip(-GIVE_UP_AFTER_MS - 1)
    host.run("a", "succeeded")
    host.skip(GIVE_UP_AFTER_MS + 1)
    (fault,) = host.drain()
    assert fault.endswith("the server answered 500; gave up on 2 pings after 7d")
    assert host.waiting() == []


def test_pings_tell_start_and_result_in_order(host, web):
    host.task("a", ping=f"http://me:p%40ss@{web.address}/é/?create=1", retries=1)
    host.run("a", "failed", "succeeded")
    host.run("a", "timed_out", attempt=2, message="no way into postgresql://app:hunter2@db/x")
    assert host.drain() == []
    assert [path.removeprefix("/%C3%A9/") for path in web.paths] == ["start", "log", "start", "", "start", "fail"]
    queries = [parse_qs(urlsplit(request.path).query) for request in web.taken]
    ids = [uuid.UUID(query["rid"][0]) for query in queries if query["create"] == ["1"]]
    assert ids[::2] == ids[1::2] and len(set(ids)) == 3
    assert web.taken[-1].body == "run 3 timed out: no way into postgresql://***@db/x"
    assert web.taken[0].headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_past_its_allowance_a_ping_url_gets_the_latest_result(host, web):
    host.task("a", ping=f"http://{web.address}/p")
    for last in ("succeeded", "failed"):
        host.run("a", *["succeeded"] * 30, last)
        host.drain()
    assert web.paths == ["/p/start", "/p"] * 10 + ["/p/fail"]


def test_a_ping_that_the_server_rejects_is_reported_and_dropped(host, web):
    web.status = 404
    host.task("a", ping=f"http://{web.address}/secret-key")
    host.run("a", "succeeded")
    assert host.drain() == [f"cannot send to http://{web.address}/***: the server answered 404; correct @ping"]
    assert host.waiting() == []


@pytest.mark.parametrize(("answer", "left"), [(b"OK (not found)", 0), (b"OK (rate limited)", 1)])
def test_a_200_that_says_no_is_no_success(host, web, answer, left):
    web.answer = answer
    host.task("a", ping=f"http://{web.address}/p")
    host.run("a", "lost")
    assert (len(host.drain()), len(host.waiting())) == (1, left)


def test_hundreds_of_ping_urls_are_all_served(host, web):
    host.task("a")
    for number in range(320):
        host.task("a", ping=f"http://{web.address}/{number}")
        host.run("a", "lost")
    assert host.drain() == []
    assert sorted(web.paths) == sorted(f"/{number}/fail" for number in range(320))


def test_in_a_mailed_alert_text_stays_text_and_credentials_are_masked(host, mail):
    url = f"mailto://{mail.address}?from=runner@example.org&to=ops@example.org&format=html"
    name = "=?utf-8?q?x=0ABcc:_eve@example.org?= <b>{{ 7 * 7 }}"
    host.task(name, notify=(url,), env=(("KEY", "sesame"),), secrets=("KEY",))
    host.run(name, "failed", message="<img src=x> sesame", stderr=f"https://me:hunter2@host/ {url}\x1b[2J\r\n.\r\n")
    assert host.drain() == []
    (message,) = mail.messages
    assert (mail.envelopes[0].rcpt_tos, message["Bcc"]) == (["ops@example.org"], None)
    assert message["Subject"] == f"[box] {name.replace('=?', '= ?')} failed"
    html = message.get_body(["html"]).get_content().replace("&nbsp;", " ")
    assert "&lt;b&gt;{{ 7 * 7 }} failed: &lt;img src=x&gt; ***" in html
    assert "| https://***@host/ ***\\x1b[2J" in html


def test_a_command_that_knows_no_url_drops_no_alert(host, web):
    web.status = 500
    host.configure(notify=(web.url,))
    host.task("a")
    host.run("a", "failed")
    host.configure(notify=())
    assert host.drain()
    web.status = 200
    assert (host.drain(), web.titles) == ([], ["a failed"])


def test_the_log_tells_when_the_oldest_are_dropped(host, web):
    host.configure(notify=(web.url,))
    keep, (target,) = CHANNELS["notify"].max_waiting, find(Topic.INCIDENTS, None, host.settings)
    with host.db.write():
        alerts.add(host.db, target, [sample("failed", "a", host.settings)] * (keep + 1), host.state.now(), keep)
    (fault,) = host.drain()
    assert "limit of 10,000 alerts waiting, so each new one drops the oldest" in fault
    host.task("b")
    host.run("b", "failed")
    assert host.drain() == []


def test_a_drain_does_not_retry_a_failure_whose_report_is_late(host, web, monkeypatch):
    """The delivery process ends its lease before it exits, so the outbox may see the target free in between."""
    web.status = 503
    host.task("a", notify=(web.url,))
    host.run("a", "failed")
    outbox, polls = host.outbox(), []
    poll, wait_for_exit = outbox._poll, outbox._wait_for

    def report_after_a_whole_poll(lease, process):
        process.wait()
        before = len(polls)
        wait_for(lambda: outbox.wake() or len(polls) >= before + 2)
        wait_for_exit(lease, process)

    monkeypatch.setattr(outbox, "_poll", lambda draining: polls.append(draining) or poll(draining))
    monkeypatch.setattr(outbox, "_wait_for", report_after_a_whole_poll)
    outbox.drain()
    assert len(web.seen) == 1 and len(host.waiting()) == 1
