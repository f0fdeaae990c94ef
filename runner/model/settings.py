"""The runner's settings, merged from flags, scriptrunner.toml and SCRIPTRUNNER_* variables. Durations are in ms."""

import os
from typing import NamedTuple


class Settings(NamedTuple):
    tasks: str  # The absolute task folder. No path here has its symlinks resolved.
    state: str  # The absolute state folder.
    state_given: bool = False  # The user named the state folder.
    project: str = ""
    database: str = ""  # A postgresql:// URL. Empty: SQLite in the state folder.
    env: str = ""  # The chosen [env.NAME] overlay.
    host: str = ""  # This host's name. Empty: the machine's.
    lease: int = 10_000  # A host that is silent for twice this long is taken for dead.
    lock_lease: int = 300_000  # A host that is cut off for this long ends the runs that others wait to replace.
    recursive: bool = True
    include: tuple[str, ...] = ()
    timezone: str = ""  # Empty: the machine's.
    cwd: str = ""
    python: str = ""
    inherit_env: bool = False
    start_paused: bool = False
    max_parallel: int = 256
    queues: tuple[tuple[str, int], ...] = ()  # Each limited queue, with the most jobs that it runs at once.
    rescan_tasks: int = 10_000
    rescan_others: int = 60_000
    keep_for: int = 30 * 86_400_000
    keep_runs: int = 100_000  # For each task, so that a fast loop cannot push out a nightly job's history.
    keep_output: int = 1_000_000_000  # Bytes.
    log_file: str = ""
    log_level: str = "info"
    log_format: str = "text"  # Or `json`.
    passthrough: bool = False
    web: str = ""  # [HOST:]PORT
    web_url: str = ""  # Where users reach the dashboard through a reverse proxy.
    notify: tuple[str, ...] = ()
    alert_templates: str = ""  # An absolute folder.
    smtp: str = ""  # The server for a crontab's MAILTO, as a URL.

    @property
    def host_name(self) -> str:
        """The name that @host matches and that alerts give: the `host` setting, or else the machine's."""
        return self.host or os.uname().nodename
