from contextlib import ExitStack

import pytest

from tests.engine.dispatcher.simulation import Cluster


@pytest.fixture(params=["sqlite", "postgres"])
def simulate(request, project):
    """Call it with the tags of the task `job.sh`. On PostgreSQL it can have several hosts."""
    url = request.getfixturevalue("postgres").url if request.param == "postgres" else ""

    def make(tags, hosts=1):
        project.shell("job.sh", f"@queue {tags}")
        return stack.enter_context(Cluster(project, url, hosts if url else 1))

    with ExitStack() as stack:
        yield make
