import pytest

from tests.web.served import Served, served_project


@pytest.fixture
def serve(project):
    """Starts `watch --web` on the test's own project."""
    started = []

    def start(*args, on=project, **options):
        started.append(Served(on, *args, **options))
        return started[-1]

    yield start
    for served in started:
        served.close()


@pytest.fixture(scope="module")
def web(tmp_path_factory):
    """One runner for the tests of a module. Each brings tasks of its own."""
    with served_project(tmp_path_factory.mktemp("web")) as served:
        yield served
