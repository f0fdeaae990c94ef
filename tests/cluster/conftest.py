import os
from contextlib import ExitStack

import pytest

from tests.harness import Project
from tests.postgres import Server
from tests.proxy import Proxy


@pytest.fixture
def own_server():
    with Server(is_light=True) as server:
        yield server


@pytest.fixture
def cluster(tmp_path, request):
    """Makes hosts a, b and c of one project. They share $OUT, and their scripts find the host's name in $WHERE."""
    with ExitStack() as stack:

        def make(count, server=None):
            url, name = (server or request.getfixturevalue("postgres")).url, os.urandom(4).hex()
            hosts = [stack.enter_context(Project(tmp_path / host)) for host in "abc"[:count]]
            for host in hosts:
                host.out = hosts[0].out
                settings = {"DATABASE": url, "PROJECT": name, "HOST": host.root.name, "LEASE": "3s", "LOCK_LEASE": "6s"}
                host.env |= {f"SCRIPTRUNNER_{key}": value for key, value in settings.items()}
                host.env |= {"OUT": str(host.out), "WHERE": host.root.name}
            return hosts

        yield make


@pytest.fixture
def network(request):
    """Gives a host its own proxy to the database, through which a test can cut it off."""
    with ExitStack() as stack:

        def connect(host, server=None):
            proxy = stack.enter_context(Proxy(server or request.getfixturevalue("postgres"), round_trip_ms=1))
            host.env["SCRIPTRUNNER_DATABASE"] = proxy.url
            return proxy

        yield connect
