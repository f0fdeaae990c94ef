import compileall
import io
import os
import shutil
import subprocess
import sysconfig
import tarfile
import venv
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness import COMMAND, Project

RELEASE_COMMIT = "ae95c60"  # 0.1.0


@pytest.fixture(scope="session")
def released_package(tmp_path_factory):
    repository = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT, "runner"], cwd=repository, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the release's commit is not in this clone: {archive.stderr.decode()}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)
    compileall.compile_dir(folder, quiet=1)
    return folder / "runner"


class OldHost(Project):
    """A project on the release, in a virtual environment that borrows the libraries of the tests' own."""

    def install(self, package):
        environment = self.root / "venv"
        venv.create(environment, symlinks=True)
        (libraries,) = environment.glob("lib/*/site-packages")
        (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        self._package = shutil.copytree(package, libraries / "runner")
        command = environment / "bin/scriptrunner"
        command.write_text(f"#!{environment}/bin/python\nfrom runner.cli import main\nraise SystemExit(main())\n")
        command.chmod(0o755)
        self.command = str(command)
        self.env["SCRIPTRUNNER_TIMEZONE"] = "UTC"  # To find the machine's zone, the release needs a further library.
        assert "login" not in self.cli("--help").stdout  # That command came later.

    def upgrade(self):
        """As an installer does, this removes the release's files, whatever is still running."""
        shutil.rmtree(self._package)
        self.command = COMMAND


@pytest.fixture
def old_host(tmp_path, released_package, request):
    """Makes a host on the release. Those on PostgreSQL belong to one project, and all share $OUT."""
    project = os.urandom(4).hex()
    with ExitStack() as stack:

        def make(database, name="a"):
            host = stack.enter_context(OldHost(tmp_path / name))
            host.install(released_package)
            host.out = tmp_path / "a/out"
            host.env |= {"OUT": str(host.out), "WHERE": name, "SCRIPTRUNNER_HOST": name, "SCRIPTRUNNER_LEASE": "3s"}
            if database == "postgres":
                url = request.getfixturevalue("postgres").url
                host.env |= {"SCRIPTRUNNER_DATABASE": url, "SCRIPTRUNNER_PROJECT": project}
            return host

        yield make
