import os
import tempfile
from pathlib import Path

import pytest

from runner.launcher import client
from runner.launcher.snapshot import snapshot
from tests.launcher.rig import Rig, patch_launchers


@pytest.fixture(autouse=True)
def shared_snapshot(tmp_path_factory, monkeypatch):
    """These tests' launchers share one copy of the package, since making one costs more than many of the tests do."""

    def shared(launchers):
        os.makedirs(launchers, 0o700, exist_ok=True)
        return snapshot(str(tmp_path_factory.getbasetemp() / "snapshot/launchers"))

    monkeypatch.setattr(client, "snapshot", shared)


@pytest.fixture
def is_patient():
    """Whether a batch goes on however long the engine is silent, as a test may be on a loaded machine."""
    return True


@pytest.fixture
def rig(tmp_path, monkeypatch, is_patient):
    if is_patient:
        patch_launchers(monkeypatch, "batches", _MAX_ENGINE_SILENCE_S=3600)
    rig = Rig(tmp_path)
    yield rig
    rig.close()


@pytest.fixture
def public_folder():
    """One that other users can read, unlike tmp_path."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
