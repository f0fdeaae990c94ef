"""A throwaway PgBouncer in transaction mode, in front of the test PostgreSQL server."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from tests.harness import wait_for
from tests.postgres import PASSWORD, missing

CONFIG = """
[databases]
postgres = host={server}

[pgbouncer]
unix_socket_dir = {folder}
listen_port = 5432
auth_type = plain
auth_file = {folder}/users
pool_mode = transaction
default_pool_size = {pool_size}
"""


class PgBouncer:
    def __init__(self, server, pool_size):
        self._server_folder, self._pool_size = conninfo_to_dict(server.url)["host"], pool_size

    def __enter__(self):
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin") or missing("PgBouncer")
        self._folder = folder = Path(tempfile.mkdtemp(prefix="pgbouncer-"))
        owner = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        (folder / "users").write_text(f'"tester" "{PASSWORD}"\n')
        (folder / "ini").write_text(CONFIG.format(server=self._server_folder, folder=folder, pool_size=self._pool_size))
        if owner:
            shutil.chown(folder, owner)
        log = folder / "log"
        with log.open("wb") as file:
            self._process = subprocess.Popen([program, "ini"], cwd=folder, user=owner, stderr=file)
        wait_for(lambda: "process up" in log.read_text(), describe=log.read_text)
        self.url = f"postgresql://tester:{PASSWORD}@/postgres?host={folder}"
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)
