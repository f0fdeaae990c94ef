import os
import uuid
from contextlib import ExitStack, closing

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


def closing_fixture(make):
    @pytest.fixture
    def fixture():
        with closing(make()) as made:
            yield made

    return fixture


web, other_web, mail = closing_fixture(Web), closing_fixture(Web), closing_fixture(Mail)


@pytest.fixture
def host(tmp_path):
    with closing(FakeHost(tmp_path / "state")) as made:
        yield made


@pytest.fixture
def cluster(postgres, tmp_path):
    """Call it for each further host of one project on PostgreSQL."""
    project = uuid.uuid4().hex
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(FakeHost(tmp_path / uuid.uuid4().hex, postgres.url, project)))


@pytest.fixture(params=["sqlite", "postgres"])
def any_host(request, tmp_path):
    if request.param == "postgres":
        yield request.getfixturevalue("cluster")()
    else:
        with closing(FakeHost(tmp_path / "state")) as made:
            yield made
