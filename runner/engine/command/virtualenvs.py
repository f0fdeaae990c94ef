"""Virtual environments for scripts with inline dependencies (PEP 723), made by uv and kept in the state folder."""

import fcntl
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from runner.config.files import read_start, status_of
from runner.model.errors import UserError
from runner.model.file_signature import Signature, signature
from runner.model.hashes import sha256
from runner.model.task import Source

_RETRY_AFTER_S = 30
_INSTALL_TIMEOUT_S = 1800
_MAX_LOCK_FILE_BYTES = 64 << 20
_SCRIPT_FOLDER_LINK = "built-for"


class NotReady(Exception):
    """The environment is being built; `on_ready` will be called."""


class Virtualenvs:
    def __init__(self, state: str, env: dict[str, str], on_ready: Callable[[], None] | None) -> None:
        """Packages' build scripts see `env`, so it holds none of the runner's settings."""
        self._env = env
        self._folder = os.path.join(state, "environments")
        self._on_ready = on_ready
        self._building: set[str] = set()
        self._failed: dict[str, tuple[float, str]] = {}

    def python_for(self, source: Source, base: str, install: bool) -> str:
        """Scripts with the same inputs share an environment, and with it their warm starts."""
        venv = os.path.join(self._folder, _digest_of_inputs(source, base))
        python = os.path.join(venv, "bin", "python")
        if _is_built(venv):
            return python
        uv = shutil.which("uv") or shutil.which("uv", path=os.path.dirname(sys.executable))
        if not uv:
            raise UserError("its inline dependencies need uv, which is not on PATH; install uv, or set @interpreter")
        if not install:
            return base
        failed_at, message = self._failed.get(venv, (None, ""))
        if failed_at is not None and time.monotonic() - failed_at < _RETRY_AFTER_S:
            raise UserError(message)
        if self._on_ready is None:
            self._build(uv, source, base, venv)
            return self.python_for(source, base, install)
        if venv not in self._building:
            self._building.add(venv)
            threading.Thread(target=self._build, args=(uv, source, base, venv), daemon=True).start()
        raise NotReady

    def _build(self, uv: str, source: Source, base: str, venv: str) -> None:
        try:
            os.makedirs(self._folder, mode=0o700, exist_ok=True)
            with open(f"{venv}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not _is_built(venv):
                    self._remove_orphans()  # First, since a `run` may exit as soon as its environment is built.
                    _install(uv, source, base, venv, self._env)
        except (OSError, subprocess.SubprocessError, UserError) as error:
            self._failed[venv] = time.monotonic(), f"uv could not install its inline dependencies: {error}"
        self._building.discard(venv)
        if self._on_ready:
            self._on_ready()

    def _remove_orphans(self) -> None:
        """Each deploy to a new folder gets new environments, so those of folders that are gone would pile up."""
        for entry in os.scandir(self._folder):
            link = os.path.join(entry.path, _SCRIPT_FOLDER_LINK)
            if os.path.islink(link) and not os.path.exists(link) and not _is_in_use(entry.path):
                shutil.rmtree(entry.path, ignore_errors=True)


def _is_in_use(venv: str) -> bool:
    import psutil

    return any(venv in word for process in psutil.process_iter(["cmdline"]) for word in process.info["cmdline"] or ())


def _digest_of_inputs(source: Source, base: str) -> str:
    """It changes when `uv run` would give other packages. A block may name paths, so the real folder counts too."""
    script = os.path.realpath(source.script)
    folder = os.path.dirname(source.script)
    inputs: list[object] = [source.inline_dependencies, os.path.dirname(script), os.path.realpath(folder)]
    inputs += [base, os.path.realpath(base)]
    for path in (f"{source.script}.lock", f"{folder}/uv.toml", f"{folder}/.python-version"):
        status = status_of(path)
        inputs.append(status and _digest_of_file(path, signature(status)))
    return sha256(ascii(inputs).encode()).hexdigest()[:16]


@lru_cache(maxsize=1024)
def _digest_of_file(path: str, _version: Signature) -> str:
    import hashlib  # A lock file may be large.

    return hashlib.sha256(read_start(path, _MAX_LOCK_FILE_BYTES)[0]).hexdigest()


def _is_built(venv: str) -> bool:
    return os.path.exists(os.path.join(venv, "built")) and os.path.exists(os.path.join(venv, "bin", "python"))


def _install(uv: str, source: Source, base: str, venv: str, env: dict[str, str]) -> None:
    # uv takes the first Python on PATH that meets the script's `requires-python`.
    path = os.path.dirname(base) + os.pathsep + env.get("PATH", os.defpath)
    done = subprocess.run(
        [uv, "sync", "--quiet", "--active", "--compile-bytecode", "--color", "never", "--script", source.script],
        env={**env, "VIRTUAL_ENV": venv, "PATH": path},
        cwd=os.path.dirname(source.script),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_INSTALL_TIMEOUT_S,
    )
    if done.returncode:
        raise UserError(" ".join(done.stderr.split())[:800])
    if os.path.basename(venv) != _digest_of_inputs(source, base):
        # A deploy came in between, or uv brought the lock file up to date. The new inputs get their own build.
        shutil.rmtree(venv, ignore_errors=True)
        return
    with suppress(FileExistsError):
        os.symlink(os.path.realpath(os.path.dirname(source.script)), os.path.join(venv, _SCRIPT_FOLDER_LINK))
    with open(os.path.join(venv, "built"), "w") as marker:
        marker.write(source.inline_dependencies)
