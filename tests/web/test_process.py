import os
import signal
import socket
import stat
from contextlib import ExitStack

import psutil

from tests.harness import is_alive


def listening(pid):
    return [c.laddr.ip for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"]


def test_there_is_no_port_without_web(project):
    runner = project.watch()
    assert [port for process in project.processes() for port in listening(process.pid)] == []
    assert "dashboard" not in runner.log


def test_it_is_private_and_yields_to_the_engine(project, serve):
    project.write("scriptrunner.toml", f'log_file = "{project.out}/log"')
    web = serve()
    web.get("/api/tasks")
    server, file = web.server(), project.state / "web-token"
    assert listening(server.pid) == ["127.0.0.1"]
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (web.token, 0o600)
    assert web.token not in f"{server.cmdline()}{server.environ()}{(project.out / 'log').read_text()}"
    assert server.nice() > psutil.Process(web.runner.pid).nice() or server.nice() == 19
    assert os.getpgid(server.pid) != os.getpgid(web.runner.pid)
    os.killpg(web.runner.pid, signal.SIGINT)
    assert web.runner.wait() == 0
    assert not is_alive(server.pid) and "error" not in web.runner.log


def test_a_taken_port_and_a_weak_token_are_refused(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on {port}: Address already in use;" in project.cli("watch", "--web", port, code=1).stderr
    (project.state / "web-token").write_text("secret\n")
    assert "web-token: a token is one line of 20 or more" in project.cli("watch", "--web", 0, code=1).stderr


def test_it_returns_after_a_crash_and_ends_with_a_killed_runner(project, serve):
    project.shell("stays.sh", "@schedule manual", "sleep 600")
    web = serve()
    web.run("stays", "running")
    web.server().kill()
    web.runner.logged("the dashboard ended with signal 9")
    web.runner.logged("the dashboard works again")
    web.get("/api/tasks")
    server = web.server()
    web.runner.kill()
    project.until(lambda: not is_alive(server.pid))
    again = serve(address=web.port)  # Although the launcher and its run live on.
    assert again.link == web.link
    assert again.get("/api/tasks/stays")["state"] == "running"


def test_healthz_and_the_pages_tell_of_a_stuck_engine(project, serve):
    web = serve()
    project.until(lambda: web.stranger.get("/healthz").status_code == 200)
    assert "has not taken a turn" not in web.get("/")
    web.runner.signal(signal.SIGSTOP)
    project.until(lambda: psutil.Process(web.runner.pid).status() == psutil.STATUS_STOPPED)
    os.utime(project.state / "heartbeat", (0, 0))
    assert web.get("/healthz", 503) == {"ok": False}
    assert "has not taken a turn" in web.get("/")
    assert "\nscriptrunner_healthy 0.0\n" in web.get("/metrics")
    web.runner.signal(signal.SIGCONT)
    project.until(lambda: web.stranger.get("/healthz").status_code == 200)


def test_stalled_clients_hold_up_neither_runs_nor_other_clients(project, serve):
    project.shell("loud.sh", "@schedule manual", "seq 100000; sleep 600")
    project.shell("quick.sh", "@schedule manual")
    web = serve()
    head = f"HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {web.token}\r\n"
    follow = f"GET /api/runs/{web.run('loud', 'running')['id']}/output?follow=true {head}\r\n"
    with ExitStack() as stack:
        for text in ["GET / HT", f"POST /api/jobs {head}Content-Length: 9\r\n\r\n{{", follow] * 30:
            stack.enter_context(socket.create_connection(("127.0.0.1", web.port))).sendall(text.encode())
        assert web.run("quick")["exit_code"] == 0
        web.server().suspend()
        project.cli("run", "quick")
        web.server().resume()
    assert len(web.get("/api/runs", task="quick")) == 2
