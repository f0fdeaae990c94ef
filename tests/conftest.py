import pytest

from tests.harness import Project
from tests.postgres import Server


@pytest.fixture
def project(tmp_path):
    """An empty task folder with its own home and state, and the installed command to use on it."""
    with Project(tmp_path) as made:
        yield made


@pytest.fixture(scope="session")
def postgres():
    """A throwaway PostgreSQL server that tests share. Each uses a project name of its own."""
    with Server() as server:
        yield server
