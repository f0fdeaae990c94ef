import pytest

import runner


@pytest.fixture
def finished():
    """Waits for a result, and refreshes it."""

    def wait(result):
        if result.backend == "default":
            runner.job(result.id.partition("-")[0]).wait(60)
            result.refresh()
        return result

    return wait


def pytest_collection_modifyitems(config, items):
    if config.pluginmanager.has_plugin("scriptrunner"):
        for item in items:
            item.add_marker(pytest.mark.django_db(transaction="queue" in item.fixturenames))


@pytest.fixture
def queue(request, django_db_blocker):
    """The pytest fixture and a test database, or with `-p no:scriptrunner` a real runner and the real database."""
    if request.config.pluginmanager.has_plugin("scriptrunner"):
        yield request.getfixturevalue("scriptrunner")
    else:
        with django_db_blocker.unblock():
            yield
