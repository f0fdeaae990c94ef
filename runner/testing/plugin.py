"""The pytest plugin. pytest loads it in every project, so it imports next to nothing."""

from collections.abc import Iterator

import pytest

from runner import testing
from runner.sdk import IN_TEST_VARIABLE


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("scriptrunner_tasks", "task folder of the `scriptrunner` fixture, from the root", default="tasks")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Refuse posts outside a sandbox, starting before the first conftest.py is imported."""
    environment = pytest.MonkeyPatch()
    environment.setenv(IN_TEST_VARIABLE, "1")
    early_config.add_cleanup(environment.undo)


@pytest.fixture
def scriptrunner(pytestconfig: pytest.Config) -> Iterator["testing.Sandbox"]:
    """Runs the project's tasks, and takes the jobs that they and the test post."""
    with testing.Sandbox(pytestconfig.rootpath / pytestconfig.getini("scriptrunner_tasks")) as sandbox:
        yield sandbox
