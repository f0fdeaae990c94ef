"""Real servers on loopback that keep what they are sent, and a sendmail that delivers nothing."""

import asyncio
import email
import email.policy
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from aiosmtpd.smtp import SMTP, AuthResult


def parsed(data):
    return email.message_from_bytes(data, policy=email.policy.default)


class Request(NamedTuple):
    path: str
    headers: object
    body: str


class Web:
    """It answers with `status`, once `gate` is open. `taken` holds the requests that got a 200."""

    def __init__(self):
        self.status, self.gate, self.seen, self.taken = 200, threading.Event(), [], []
        self.answer = b"OK"
        self.refusal = lambda request: None  # The status for a request that it does not take.
        self.gate.set()
        web = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = Request(
                    self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"])).decode()
                )
                web.seen.append(request)
                web.gate.wait(60)
                if (status := web.refusal(request) or web.status) == 200:
                    web.taken.append(request)
                self.send_response(status)
                self.send_header("Content-Length", str(len(web.answer)))
                self.end_headers()
                self.wfile.write(web.answer)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        self._server = Server(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"json://{self.address}/hook?rto=50"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def messages(self):
        return [json.loads(request.body) for request in self.taken]

    @property
    def titles(self):
        return [message["title"].partition("] ")[2] for message in self.messages]

    @property
    def paths(self):
        return [request.path.partition("?")[0] for request in self.taken]

    def close(self):
        self.gate.set()
        self._server.shutdown()
        self._server.server_close()


class Mail:
    """It refuses the recipient `nobody@`, and any mail that holds the word `unwanted`."""

    def __init__(self, ssl=None, **options):
        self.envelopes, self.logins = [], []
        self._loop = asyncio.new_event_loop()
        options = {"hostname": "mail.test", "auth_require_tls": False, "authenticator": self._log_in} | options
        self._server = self._loop.run_until_complete(
            self._loop.create_server(lambda: SMTP(self, loop=self._loop, **options), "127.0.0.1", 0, ssl=ssl)
        )
        self.port = self._server.sockets[0].getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def _log_in(self, server, session, envelope, mechanism, data):
        self.logins.append((data.login.decode(), data.password.decode()))
        return AuthResult(success=True)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if b"unwanted" in envelope.content:
            return "554 not wanted"
        self.envelopes.append(envelope)
        return "250 OK"

    @property
    def messages(self):
        return [parsed(envelope.content) for envelope in self.envelopes]

    def close(self):
        async def wind_down():
            self._server.close()
            sessions = asyncio.all_tasks() - {asyncio.current_task()}
            for session in sessions:
                session.cancel()
            await asyncio.gather(*sessions, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(wind_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


class Sendmail:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.program = folder / "sendmail"
        self.program.write_text(
            f"#!{sys.executable} -IS\n"
            "import json, sys\n"
            "with open(sys.argv[0] + '.calls', 'a') as calls:\n"
            "    print(json.dumps([sys.argv[1:], sys.stdin.buffer.read().hex()]), file=calls)\n"
        )
        self.program.chmod(0o755)

    @property
    def calls(self):
        """The arguments and the message of each."""
        path = self.folder / "sendmail.calls"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(args, parsed(bytes.fromhex(data))) for args, data in map(json.loads, lines)]
