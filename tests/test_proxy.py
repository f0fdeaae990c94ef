"""The proxy that the cluster's tests and benchmarks rely on."""

import select
import socket
import struct
import time
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.postgres import Server
from tests.proxy import Proxy

SSL_REQUEST = struct.pack("!II", 8, 80877103)  # The server answers it with one byte.


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


@pytest.fixture
def proxy(server):
    with Proxy(server) as proxy:
        yield proxy


def connect(proxy):
    return psycopg.connect(proxy.url, autocommit=True, prepare_threshold=None)


def is_answered(connection, within):
    return bool(select.select([connection], [], [], within)[0])


def test_a_round_trip_takes_at_least_the_delay(server):
    with Proxy(server, round_trip_ms=20) as proxy, connect(proxy) as connection:
        began = time.monotonic()
        assert connection.execute("SELECT 1").fetchone() == (1,)
        assert time.monotonic() - began >= 0.02


def test_each_statement_is_one_round_trip(proxy):
    with connect(proxy) as one, connect(proxy) as other:
        before = proxy.round_trips()
        for connection in (one, other, one):
            connection.execute("SELECT 1")
        assert proxy.round_trips() - before == 3


def test_a_message_larger_than_the_buffers_arrives_whole_in_one_round_trip(proxy):
    text = "".join(map(str, range(1_000_000)))
    with connect(proxy) as connection:
        before = proxy.round_trips()
        assert connection.execute("SELECT %s::text", [text]).fetchone() == (text,)
        assert proxy.round_trips() - before == 1


def test_a_cut_holds_old_and_new_connections_until_it_is_restored(proxy):
    with connect(proxy) as old:
        proxy.cut()
        old.pgconn.send_query(b"SELECT 1")
        with socket.create_connection(("127.0.0.1", urlsplit(proxy.url).port)) as new:
            new.sendall(SSL_REQUEST)
            assert not is_answered(old, within=0.1) and not is_answered(new, within=0)
            proxy.restore()
            assert is_answered(old, within=30) and new.recv(1) == b"N"
        old.close()


def test_silenced_connections_stay_silent_while_new_ones_work(proxy):
    old = connect(proxy)
    proxy.silence_open()
    old.pgconn.send_query(b"SELECT 1")
    proxy.restore()
    with connect(proxy) as new:
        ended = new.execute("SELECT pg_terminate_backend(%s, 30000)", [old.info.backend_pid]).fetchone()
    assert ended == (True,)
    assert not is_answered(old, within=0.1)
    old.close()


def test_a_server_that_goes_down_closes_connections_and_can_be_reached_again(server, proxy):
    with connect(proxy) as connection:
        server.crash()
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
    with pytest.raises(psycopg.OperationalError):
        connect(proxy)
    server.start()
    with connect(proxy) as connection:
        assert connection.execute("SELECT 1").fetchone() == (1,)
