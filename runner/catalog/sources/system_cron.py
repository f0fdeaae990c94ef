"""What the machine's own cron runs, so that nothing runs twice during a move."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from runner.catalog.scan.walk import RUN_PARTS_FOLDERS, RUN_PARTS_NAME
from runner.catalog.sources.crontab_lines import Job, split_input, split_lines
from runner.config.files import UnusableFile, current_signature, read_text, status_of
from runner.model.file_signature import Signature
from runner.model.patterns import lazy_pattern

ETC = "/etc"
SPOOLS = ("/var/spool/cron/crontabs", "/var/spool/cron", "/var/at/tabs")  # Debian and BusyBox; cronie; macOS.
DAEMONS = ("cron", "crond")

_DAEMON_PATH = "/usr/sbin:/sbin"

# The names that cronie skips in /etc/cron.d. Debian's cron skips every name with a dot.
_SKIPPED_BY_CRONIE = lazy_pattern(r"^[.#]|(?:~|\.rpm(?:save|orig|new))$")

# For each command, the times and the place of each line that has it.
Jobs = dict[str, list[tuple[str, str]]]


def cron_signature() -> tuple[Signature, ...]:
    """It changes when an installed crontab does, and when cron starts."""
    return tuple(current_signature(path) for path in (*_paths(), "/run/crond.pid", "/run/cron.pid"))


def last_change(part: str = "") -> int:
    """When an installed crontab, or the run-parts script's namesake in /etc, was edited or removed. Epoch ms."""
    paths = [_in_etc(part), os.path.dirname(_in_etc(part))] if part else _paths()
    return max((status.st_ctime_ns // 1_000_000 for status in map(status_of, paths) if status), default=0)


def _paths() -> list[str]:
    folders = [*SPOOLS, *(f"{ETC}/{name}" for name in ("cron.d", *RUN_PARTS_FOLDERS))]
    return [*folders, *(path for path, _ in _files())]


def _in_etc(part: str) -> str:
    return os.path.join(ETC, *part.split("/")[-2:])


def cron_is_running() -> bool:
    import psutil

    found = (process.info for process in psutil.process_iter(["name", "status"]))
    return any(info["name"] in DAEMONS and info["status"] != psutil.STATUS_ZOMBIE for info in found)


def installed_jobs() -> Jobs:
    return _read_jobs(cron_signature())


def installed_part(path: str) -> str:
    """The script in /etc that has the same name as this one of cron.daily or a sibling, or nothing."""
    namesake = _in_etc(path)
    return namesake if os.path.isfile(namesake) and os.stat(namesake).st_mode & 0o111 else ""


def normalize_command(command: str) -> str:
    return " ".join(command.split())


@lru_cache(maxsize=1)  # Cached by signature, since each `crontab -l` leaves a line in the system's log.
def _read_jobs(seen: tuple[Signature, ...]) -> Jobs:
    jobs: Jobs = {}
    for place, text, system in _crontabs():
        for _, line in split_lines(text, system=system):
            if isinstance(line, Job):
                jobs.setdefault(normalize_command(split_input(line.text)[0]), []).append((line.times, place))
    return jobs


def _crontabs() -> Iterator[tuple[str, str, bool]]:
    for path, system in _files():
        with suppress(UnusableFile):
            yield path, read_text(path, 4), system
    if os.geteuid() != 0:  # Only root may read the spool.
        import subprocess

        try:
            listed = subprocess.run(["crontab", "-l"], stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
        except (FileNotFoundError, PermissionError, subprocess.TimeoutExpired):
            return
        yield "your crontab (crontab -e)", listed.stdout.decode(errors="replace"), False


def _files() -> Iterator[tuple[str, bool]]:
    yield f"{ETC}/crontab", True
    for folder in (f"{ETC}/cron.d", *SPOOLS):
        try:
            names = sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        system = folder not in SPOOLS
        yield from ((f"{folder}/{name}", system) for name in names if not system or _cron_reads(name))


def _cron_reads(name: str) -> bool:
    """Whether this machine's cron reads a file of that name in /etc/cron.d."""
    if RUN_PARTS_NAME.fullmatch(name):
        return True
    is_debians = os.path.exists(f"{ETC}/default/cron") and not shutil.which("crond", path=_DAEMON_PATH)
    return not (is_debians or _SKIPPED_BY_CRONIE.search(name))
