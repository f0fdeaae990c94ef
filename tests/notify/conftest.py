import os
import uuid
from contextlib import closing

import pytest

from tests.notify.fake_host import FakeHost
from tests.notify.servers import Mail, Sendmail, Web


@pytest.fixture(autouse=True)
def sendmail(tmp_path, monkeypatch):
    """First on every PATH, so that no test can reach the machine's own."""
    fake = Sendmail(tmp_path / "bin")
    monkeypatch.setenv("PATH", f"{fake.folder}:{os.environ['PATH']}")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr("runner.notify.channels.mail.SENDMAIL_FOLDERS", ())
    return fake


@pytest.fixture
def project(project, sendmail):
    project.env["PATH"] = f"{sendmail.folder}:{project.env['PATH']}"
    return project


@pytest.fixture
def web():
    with closing(Web()) as server:
        yield server


@pytest.fixture
def other_web():
    with closing(Web()) as server:
        yield server


@pytest.fixture
def mail():
    with closing(Mail()) as server:
        yield server


@pytest.fixture
def host(tmp_path):
    with closing(FakeHost(tmp_path / "state")) as made:
        yield made


@pytest.fixture(params=["sqlite", "postgres"])
def any_host(request, tmp_path):
    url = request.getfixturevalue("postgres").url if request.param == "postgres" else ""
    with closing(FakeHost(tmp_path / "state", url, uuid.uuid4().hex)) as made:
        yield made
