"""A throwaway PostgreSQL server, on a socket of its own."""

import glob
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

PASSWORD = "not-for-logs-7391"


def missing(what):
    """Skips the test, except in CI, which must run them all."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


class Server:
    def __init__(self, is_light=False, **settings):
        """The settings are those of postgresql.conf.

        A light server never waits for the disk, and checks passwords with MD5, which halves the cost of a connection.
        It has no autovacuum, which would change plans, take locks and hold snapshots at moments that no test chose.
        """
        light = {"fsync": "off", "autovacuum": "off"} if is_light else {}
        self._settings = {"listen_addresses": "''"} | light | settings
        self._auth = "md5" if is_light else "password"

    def __enter__(self):
        found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True), shutil.which("initdb")][0]
        if found is None:
            missing("PostgreSQL's server")
        self._bin = Path(found).parent
        self._folder = Path(tempfile.mkdtemp(prefix="pg-"))
        self._owner = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.
        (self._folder / "password").write_text(PASSWORD)
        if self._owner:
            shutil.chown(self._folder, self._owner)
        self._run(
            "initdb",
            "--username=tester",
            f"--auth={self._auth}",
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
        options = "".join(f" -c {name}={value}" for name, value in self._settings.items())
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", f"-k {self._folder}{options}")

    def crash(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def connect(self):
        """A connection of the test's own."""
        import psycopg  # The built wheel is also tried without the driver.

        return psycopg.connect(self.url, autocommit=True)

    def _run(self, program, *args):
        command = [self._bin / program, "--pgdata=data", *args]
        subprocess.run(command, cwd=self._folder, user=self._owner, check=True, stdout=subprocess.DEVNULL)
