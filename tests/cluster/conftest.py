import os
from contextlib import ExitStack

import pytest

from tests.harness import Project
from tests.postgres import Server


@pytest.fixture
def own_server():
    with Server() as server:
        yield server


@pytest.fixture
def cluster(tmp_path, request):
    with ExitStack() as stack:

        def make(count, server=None):
            url, name = (server or request.getfixturevalue("postgres")).url, os.urandom(4).hex()
            hosts = [stack.enter_context(Project(tmp_path / host)) for host in "abc"[:count]]
            for host in hosts:
                host.out = hosts[0].out
                settings = {"DATABASE": url, "PROJECT": name, "HOST": host.root.name, "LEASE": "3s"}
                host.env |= {f"SCRIPTRUNNER_{key}": value for key, value in settings.items()}
                host.env |= {"OUT": str(host.out), "WHERE": host.root.name}
            return hosts

        yield make
