"""A throwaway PostgreSQL server, on a socket of its own."""

import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

PASSWORD = "not-for-logs-7391"


class Server:
    def __enter__(self):
        found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True), shutil.which("initdb")][0]
        if found is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL's server is not installed")
        self._bin = Path(found).parent
        self._folder = Path(tempfile.mkdtemp(prefix="pg-"))
        self._owner = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
        (self._folder / "password").write_text(PASSWORD)
        if self._owner:
            shutil.chown(self._folder, self._owner)
        self._run(
            "initdb",
            "--username=tester",
            "--auth=password",
            "--pwfile=password",
            "--no-sync",
            "--encoding=UTF8",
            "--locale=C",
        )
        self.url = f"postgresql://tester:{PASSWORD}@/postgres?host={self._folder}"
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", f"-c listen_addresses='' -k {self._folder}")

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def _run(self, program, *args):
        command = [self._bin / program, "--pgdata=data", *args]
        subprocess.run(command, cwd=self._folder, user=self._owner, check=True, stdout=subprocess.DEVNULL)
