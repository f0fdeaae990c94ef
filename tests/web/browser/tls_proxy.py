"""Ends TLS in front of the dashboard, and passes the bytes on."""

import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with (
            suppress(OSError),
            self.server.tls.wrap_socket(self.request, server_side=True) as browser,
            socket.create_connection(("127.0.0.1", self.server.backend_port)) as backend,
        ):
            while True:
                for source in [browser] if browser.pending() else select.select([browser, backend], [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    (backend if source is browser else browser).sendall(data)


@contextmanager
def tls_proxy(folder):
    """A server with a self-signed certificate. Set its `backend_port` before the first request."""
    pem = folder / "proxy.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    subprocess.run(["openssl", *request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as server:
        server.daemon_threads, server.tls = True, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(pem)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()
