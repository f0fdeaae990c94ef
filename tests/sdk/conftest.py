import textwrap

import pytest


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "tasks").mkdir()
    return tmp_path / "tasks"


@pytest.fixture
def write(folder):
    return lambda name, text: (folder / name).write_text(textwrap.dedent(text).lstrip())
