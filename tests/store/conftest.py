import uuid
from contextlib import ExitStack, closing

import pytest

from runner.store.state import State


@pytest.fixture
def new_state(request, tmp_path):
    """Call it with "sqlite" or "postgres" for the state of a new project."""

    def make(backend):
        name = uuid.uuid4().hex
        url = request.getfixturevalue("postgres").url if backend == "postgres" else ""
        state = State(str(tmp_path / name), url, name)
        stack.enter_context(closing(state.db))
        return state

    with ExitStack() as stack:
        yield make
