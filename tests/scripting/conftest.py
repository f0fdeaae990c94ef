import textwrap

import pytest

from runner.scripting.isolation import IN_TEST_VARIABLE


@pytest.fixture(autouse=True)
def real_posts(monkeypatch):
    """These tests post to real queues on purpose, which our own plugin would refuse."""
    monkeypatch.delenv(IN_TEST_VARIABLE, raising=False)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tasks").mkdir()
    return tmp_path / "tasks"


@pytest.fixture
def write(folder):
    return lambda name, text: (folder / name).write_text(textwrap.dedent(text).lstrip())
