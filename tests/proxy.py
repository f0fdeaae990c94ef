"""A TCP proxy that puts the test PostgreSQL server some distance away, and can fail as a network does. Linux only.

    with Proxy(server, round_trip_ms=1) as proxy:
        psycopg.connect(proxy.url)

The whole delay is put on what the server sends, which takes half as many timers as delaying both directions. Messages
are delayed independently of each other, so a pipeline costs one round trip, and bandwidth is not limited.

A silent connection is still acknowledged by the kernel, so TCP keepalives do not notice it: only a timeout does.
"""

import ctypes
import select
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

PR_SET_TIMERSLACK = 29
READ_BYTES = 65536


class Proxy:
    """Starts the relay in a process of its own. Each command has taken effect by the time that it returns."""

    def __init__(self, server, round_trip_ms=0):
        self._server_url, self._round_trip_ms = urlsplit(server.url), round_trip_ms

    def __enter__(self):
        url = self._server_url
        options = parse_qs(url.query)
        path = f"{options['host'][0]}/.s.PGSQL.{options.get('port', [5432])[0]}"
        command = [sys.executable, "-I", "-S", __file__, path, str(self._round_trip_ms)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        port = int(self._process.stdout.readline())
        self.url = f"postgresql://{url.username}:{url.password}@127.0.0.1:{port}{url.path}?sslmode=disable"
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def cut(self):
        """All connections, old and new, go silent: nothing is forwarded or closed."""
        self._ask("cut")

    def restore(self):
        """Ends a cut. What was sent during it now arrives, as TCP would send it again."""
        self._ask("restore")

    def silence_open(self):
        """The connections that are open now go silent for good, and new ones work, as in a failover."""
        self._ask("silence_open")

    def round_trips(self):
        """How often a client has sent something first, or after an answer, summed over all connections so far."""
        return self._ask("round_trips")

    def _ask(self, command):
        self._process.stdin.write(f"{command}\n".encode())
        return int(self._process.stdout.readline())


class End:
    """One of the two sockets of a proxied connection."""

    def __init__(self, connection, is_client):
        connection.setblocking(False)
        self.socket, self.is_client = connection, is_client
        self.other = None
        self.unsent = bytearray()
        self.reading = True
        self.closing = False  # The other end has closed, and this one will once `unsent` is empty.
        self.answered = True  # Something has been written to it since it last sent anything.
        self.events = 0  # What epoll watches it for.


class Relay:
    """The proxy's process: one thread, which reads commands from stdin and ends when that is closed."""

    def __init__(self, server_path, delay_s):
        self.server_path, self.delay_s = server_path, delay_s
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.listener.setblocking(False)
        self.ends = {}  # By file descriptor. Silenced and closed ones are taken out.
        self.silenced = []  # Keeps their sockets open.
        self.delayed = deque()  # (when, to which end, data), in order of time.
        self.round_trips = 0
        self.is_cut = False
        self.epoll = select.epoll()
        self.epoll.register(sys.stdin, select.EPOLLIN)
        self.epoll.register(self.listener, select.EPOLLIN)

    def run(self):
        ctypes.CDLL(None).prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0)  # Or the kernel may end each wait 50 µs late.
        print(self.listener.getsockname()[1], flush=True)
        while True:
            ready = dict(self.wait())
            for descriptor, events in ready.items():
                if end := self.ends.get(descriptor):
                    if end.reading and events != select.EPOLLOUT:
                        self.read(end)
                    if end.unsent:
                        self.flush(end)
            while self.delayed and self.delayed[0][0] <= time.monotonic():
                self.deliver(*self.delayed.popleft()[1:])
            if self.listener.fileno() in ready:
                self.accept()
            if sys.stdin.fileno() in ready:
                self.obey()
                while self.is_cut:
                    self.obey()

    def wait(self):
        if not self.delayed:
            return self.epoll.poll()
        # epoll's own timeout is in whole milliseconds, and select's is in microseconds.
        timeout = max(0, self.delayed[0][0] - time.monotonic())
        return self.epoll.poll(0) if select.select([self.epoll], [], [], timeout)[0] else []

    def obey(self):
        match sys.stdin.readline().strip():
            case "":
                sys.exit()
            case "cut":
                self.is_cut = True
            case "restore":
                self.is_cut = False
            case "silence_open":
                self.accept()
                for end in list(self.ends.values()):
                    self.forget(end)
                    self.silenced.append(end)
        print(self.round_trips, flush=True)

    def accept(self):
        with suppress(BlockingIOError):
            while True:
                self.connect(self.listener.accept()[0])

    def connect(self, incoming):
        incoming.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outgoing = socket.socket(socket.AF_UNIX)
        if outgoing.connect_ex(self.server_path):  # The server is down.
            incoming.close()
            outgoing.close()
            return
        client, server = End(incoming, is_client=True), End(outgoing, is_client=False)
        client.other, server.other = server, client
        for end in (client, server):
            self.ends[end.socket.fileno()] = end
            self.watch(end)

    def read(self, end):
        try:
            data = end.socket.recv(READ_BYTES)
        except ConnectionError:
            data = b""
        if not data:
            end.reading = False
            self.watch(end)
        elif end.is_client and end.answered:
            end.answered = False
            self.round_trips += 1
        if end.is_client:
            self.deliver(end.other, data)
        else:
            self.delayed.append((time.monotonic() + self.delay_s, end.other, data))

    def deliver(self, end, data):
        """Empty data stands for the other end's closing."""
        if end.socket.fileno() in self.ends:
            end.unsent += data
            end.answered, end.closing = True, not data
            self.flush(end)

    def flush(self, end):
        try:
            del end.unsent[: end.socket.send(end.unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:  # Reading from it will find that it has closed.
            end.unsent.clear()
        if end.closing and not end.unsent:
            for each in (end, end.other):
                self.forget(each)
                each.socket.close()
        else:
            self.watch(end)

    def watch(self, end):
        events = (select.EPOLLIN if end.reading else 0) | (select.EPOLLOUT if end.unsent else 0)
        if events != end.events:
            if end.events:
                self.epoll.unregister(end.socket)
            if events:
                self.epoll.register(end.socket, events)
            end.events = events

    def forget(self, end):
        end.reading = False
        end.unsent.clear()
        self.watch(end)
        del self.ends[end.socket.fileno()]


if __name__ == "__main__":
    Relay(sys.argv[1], float(sys.argv[2]) / 1000).run()
