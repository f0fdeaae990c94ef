import compileall
import gc
import os
import signal

import pytest

import runner
from tests.harness import Project
from tests.postgres import Server


def pytest_configure(config):
    Project.forks_commands = True
    # Each test's launcher runs a copy of the package, and would compile again whatever has no bytecode yet.
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(runner.__path__[0], quiet=1)


def pytest_collection_finish():
    gc.freeze()  # The collector would go through all modules and tests again and again.


@pytest.fixture(scope="session", autouse=True)
def default_signals():
    """A shell's background job ignores SIGINT and SIGQUIT, and `nohup` SIGHUP. Processes under test would inherit that.

    A handler that does nothing leaves pytest just as deaf to them, but is reset to the default in its children.
    """
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def project(tmp_path):
    """An empty task folder with its own home and state, and the installed command to use on it."""
    with Project(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def postgres():
    """A throwaway PostgreSQL server that tests share. Each uses a project name of its own."""
    with Server(is_light=True) as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def either(request, project):
    """The project, once on each database."""
    if request.param == "postgres":
        url = request.getfixturevalue("postgres").url
        project.env |= {"SCRIPTRUNNER_DATABASE": url, "SCRIPTRUNNER_PROJECT": os.urandom(4).hex()}
    return project
