"""The pytest plugin."""

from collections.abc import Iterator

import pytest

from runner import testing


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("scriptrunner_tasks", "task folder of the `scriptrunner` fixture, from the root", default="tasks")


@pytest.fixture
def scriptrunner(pytestconfig: pytest.Config) -> Iterator["testing.Sandbox"]:
    """Runs the project's tasks, and takes the jobs that they and the test post."""
    with testing.Sandbox(pytestconfig.rootpath / pytestconfig.getini("scriptrunner_tasks")) as sandbox:
        yield sandbox
