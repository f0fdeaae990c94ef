"""An open state folder: its database, and its host id."""

import json
import os
from contextlib import suppress

from runner.model.errors import StoreUnavailable, UserError
from runner.store.backends.database import Database
from runner.store.folder import access, wakeup
from runner.store.migrations import schema

SQLITE_FILE = "state.db"
_LOCATION_FILE = "database.json"
_HOST_FILE = "host"
HEARTBEAT_FILE = "heartbeat"
LAUNCHERS_FOLDER = "launchers"
_DATABASE_FILES = (SQLITE_FILE, f"{SQLITE_FILE}-wal", f"{SQLITE_FILE}-shm")


class State:
    """For one thread; `reopened` gives another thread its own. The folder identifies the host, whatever its name."""

    def __init__(self, folder: str, url: str = "", project: str = "", *, migrate: bool = True) -> None:
        """With no URL, the database is the one that the last runner on this folder used.

        Without `migrate`, an older release can still open it afterwards, and its tables may be those of any format.
        """
        self.folder = folder
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            self.host = self._host_id()
            if not url:
                with suppress(FileNotFoundError), open(self.path(_LOCATION_FILE)) as file:
                    url, project = json.load(file)
        except OSError as error:
            raise access.explained(error, folder) from None
        for name in () if url else _DATABASE_FILES:
            access.require(self.path(name), os.R_OK | os.W_OK)
        self.url, self.project = url, project
        self.db = _postgres(url, project) if url else _sqlite(self.path(SQLITE_FILE))
        self.is_new = migrate and schema.migrate(self.db)
        self._lasting_file = self.path(_HOST_FILE if url else SQLITE_FILE)
        self._opened_inode = self._inode()

    @staticmethod
    def exists(folder: str) -> bool:
        """Raises StoreUnavailable if this user cannot tell."""
        return State.owner(folder) is not None

    @staticmethod
    def owner(folder: str) -> int | None:
        """The user whose state it is, or None if there is none yet."""
        for name in (_HOST_FILE, SQLITE_FILE, _LOCATION_FILE):
            if status := access.status(os.path.join(folder, name)):
                return status.st_uid
        if os.path.islink(folder) and not access.status(folder):
            raise StoreUnavailable(f"{folder} leads to {os.readlink(folder)}, which is not there; mount or restore it")
        return None

    @staticmethod
    def is_complete(folder: str, url: str) -> bool:
        """Whether it can be opened without making a file."""
        has = {name: access.status(os.path.join(folder, name)) for name in (_HOST_FILE, SQLITE_FILE, _LOCATION_FILE)}
        return bool(has[_HOST_FILE] and (url or has[SQLITE_FILE] or has[_LOCATION_FILE]))

    @classmethod
    def for_runner(cls, folder: str, url: str, project: str) -> "State":
        """Open it with exactly this database, and record the choice in the folder for commands and runs."""
        location = os.path.join(folder, _LOCATION_FILE)
        if not url and access.status(location):
            # A host that lost its setting would run everything a second time, beside its cluster.
            raise UserError(
                f"{folder} was last used with PostgreSQL; give --database again, or delete {location} to use SQLite"
            )
        if url and not access.status(location) and wakeup.listening(folder):
            raise UserError(f"a runner is using {folder} with SQLite; stop it, or name another folder with --state")
        state = cls(folder, url, project)
        if url:
            os.replace(_write_temporary(location, json.dumps([url, project])), location)
        return state

    @staticmethod
    def carry_host(old: str, new: str) -> None:
        """Give a new state folder the host id of an old one."""
        os.makedirs(new, mode=0o700, exist_ok=True)
        with open(os.path.join(old, _HOST_FILE)) as file:
            path = os.path.join(new, _HOST_FILE)
            os.replace(_write_temporary(path, file.read()), path)

    def reopened(self) -> "State":
        return State(self.folder, self.url, self.project)

    def is_intact(self) -> bool:
        """False once the folder or its database was deleted or replaced, after which writes would reach nobody."""
        return self._inode() == self._opened_inode

    def _inode(self) -> int | None:
        try:
            return os.stat(self._lasting_file).st_ino
        except FileNotFoundError:
            return None

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def now(self) -> int:
        return self.db.now()

    def wake(self, sender: str = "command") -> None:
        """Tell every other engine to look at the database. They also poll it, so a failure is ignored."""
        with suppress(StoreUnavailable):
            self.db.notify(sender)

    def _host_id(self) -> str:
        path = self.path(_HOST_FILE)
        if not access.status(path):
            temporary = _write_temporary(path, os.urandom(4).hex())
            with suppress(FileExistsError):
                os.link(temporary, path)
            os.unlink(temporary)
        with open(path) as file:
            return file.read().strip()


def _write_temporary(path: str, text: str) -> str:
    temporary = f"{path}.{os.urandom(4).hex()}"
    with open(os.open(temporary, os.O_CREAT | os.O_WRONLY | os.O_EXCL, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    return temporary


def _sqlite(path: str) -> Database:
    from runner.store.backends.sqlite import SQLite

    return SQLite(path)


def _postgres(url: str, project: str) -> Database:
    try:
        from runner.store.backends.postgres import Postgres
    except ImportError as error:
        raise MissingDriver("PostgreSQL needs its driver; install scriptrunner with the `postgres` extra") from error
    return Postgres(url, project)


class MissingDriver(UserError, ImportError):
    """It is an ImportError so that `post`, in a task's own interpreter, falls back to the runner's interpreter."""
