"""`scriptrunner watch`: the runner that stays up."""

import gc
import os
import shlex
import signal
import socket
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from runner.launcher.snapshot import copying_meanwhile, import_from_snapshot
from runner.model.errors import StoreUnavailable, UserError
from runner.model.settings import Settings
from runner.model.task import Task
from runner.operations.exclusion import discovery, watch_lock
from runner.operations.exclusion.watch_lock import WatchInfo
from runner.operations.project import Flags, Project, open_for_runner, settings_for_runner
from runner.runtime import pid1
from runner.runtime.log import Log
from runner.store.folder import wakeup
from runner.store.folder.access import StateDenied
from runner.store.state import HEARTBEAT_FILE, LAUNCHERS_FOLDER

if TYPE_CHECKING:
    from runner.catalog.catalog import Catalog
    from runner.catalog.watcher import Watcher
    from runner.engine.loop import Engine

HEARTBEAT_INTERVAL_S = 0.9
_GC_THRESHOLD = 700  # Python 3.11's default.


def watch(flags: Flags, summary: Callable[[Project, Collection[Task]], str]) -> None:
    """Runs until a signal stops it. `summary` gives the text to show once the folder's tasks are stored."""
    if in_container := os.getpid() == 1:
        pid1.split_off_init()
    settings = settings_for_runner(flags)
    launchers = os.path.join(settings.state, LAUNCHERS_FOLDER)
    with ExitStack() as stack:
        stack.enter_context(watch_lock.held(settings.state, settings.tasks))
        with copying_meanwhile(launchers):
            from runner.catalog.catalog import Catalog
            from runner.launcher.client import LauncherClient

            log = stack.enter_context(closing(Log(settings)))
            registration = stack.enter_context(closing(discovery.Registration(settings, flags, log.warning)))
            project = _open_with_retries(flags, log, launchers)
            stack.enter_context(closing(project.state.db))
        launcher = None
        with suppress(OSError):  # The first cycle tries again, and reports it.
            launcher = stack.enter_context(closing(LauncherClient.start(launchers)))  # It loads while the engine does.

        from runner.engine.loop import Engine
        from runner.engine.mode import WATCH
        from runner.runtime import relay_server
        from runner.runtime.activity_log import ActivityLog
        from runner.runtime.shutdown import Shutdown

        import_from_snapshot(launchers)
        stack.enter_context(relay_server.serving(project))
        link = _start_dashboard(settings, log, stack) if settings.web else ""
        info = _published(settings.state, WatchInfo(), WatchInfo(link, settings.max_parallel))
        engine = stack.enter_context(closing(Engine(project.state, settings, wakeup.WATCH)))
        if launcher:
            engine.launchers.take_as_own(launcher)
        shutdown, hangups = stack.enter_context(Shutdown(engine, log)), Hangups()
        ActivityLog(log, engine.events)
        catalog = Catalog(flags, may_fork=True)
        engine.offer(catalog.scan())
        is_ready = engine.step(WATCH)
        _collect_garbage_often()
        while not (is_ready or shutdown.requests):
            is_ready = engine.step(WATCH)
        # The table is made before other threads compete with it.
        table = "" if log.is_json or engine.fault else summary(project, engine.registry.everywhere.values())
        # Only now, so that what is due does not wait for them.
        watcher = _start_services(project, engine, catalog, log, stack)

        _log_state_location(project, log, in_container)
        if table:
            log.announce(table)
        log.info(f"watching {settings.tasks}")
        if link:  # A container's terminal is its log too, so it is not private.
            log.announce(_dashboard_line(link, settings.state, is_private=os.isatty(1) and not in_container))
        _tell_systemd("READY=1")
        last_heartbeat = 0.0
        while not shutdown.requests:
            if engine.step(WATCH) and time.monotonic() - last_heartbeat > HEARTBEAT_INTERVAL_S:
                last_heartbeat = time.monotonic()
                _heartbeat(project)
                registration.refresh()
            info = _published(settings.state, info, WatchInfo(link, engine.registry.settings.max_parallel))
            if hangups.take():
                if hangups.terminal_is_closed:
                    break
                log.reopen(engine.registry.settings)
                watcher.recheck()
        _tell_systemd("STOPPING=1")
        shutdown.wind_down()


def _collect_garbage_often() -> None:
    """Commands seldom do, since they end soon. A runner's memory must stay small."""
    gc.freeze()  # With the next line, this moves all objects to the oldest generation without a search.
    gc.unfreeze()
    gc.set_threshold(_GC_THRESHOLD)


class Hangups:
    """SIGHUP asks for a reload, unless it comes from a terminal that was closed."""

    def __init__(self) -> None:
        self._received = False
        under_nohup = signal.signal(signal.SIGHUP, self._receive) == signal.SIG_IGN
        self._terminals = [fd for fd in (0, 1, 2) if os.isatty(fd) and not under_nohup]

    def _receive(self, *_: object) -> None:
        self._received = True

    def take(self) -> bool:
        if received := self._received:
            self._received = False
        return received

    @property
    def terminal_is_closed(self) -> bool:
        return not all(map(os.isatty, self._terminals))


def _start_dashboard(settings: Settings, log: Log, stack: ExitStack) -> str:
    from runner.web.server_process import Dashboard

    dashboard = Dashboard(settings, log.fault)
    link = dashboard.start()
    stack.callback(dashboard.stop)
    return link


def _start_services(project: Project, engine: "Engine", catalog: "Catalog", log: Log, stack: ExitStack) -> "Watcher":
    from runner.catalog.watcher import Watcher
    from runner.engine.events import FileOutdated
    from runner.engine.inboxes.inboxes import Inboxes
    from runner.engine.pruner import Pruner
    from runner.runtime import post_server
    from runner.runtime.alert_delivery import outbox_for

    stack.enter_context(post_server.serving(project))
    watcher = Watcher(catalog, engine.offer, partial(log.fault, "folder watcher"))
    engine.events.subscribe(FileOutdated, lambda event: watcher.recheck(event.path))
    for service in (watcher, Inboxes(engine), outbox_for(engine), Pruner(engine)):
        service.start()
        stack.callback(service.stop)
    return watcher


def _log_state_location(project: Project, log: Log, in_container: bool) -> None:
    state, folder = project.state, project.settings.state
    if state.is_new:
        log.info(f"starting a new state in {state.db.place if state.db.shared else folder}")
    if in_container and not project.settings.database and not pid1.is_on_a_volume(folder):
        log.warning(f"{folder} is not on a volume, so history and jobs end with this container; mount one there")


def _heartbeat(project: Project) -> None:
    if not project.state.is_intact():
        raise UserError(f"{project.settings.state} was deleted or replaced under the runner; start it again")
    with suppress(OSError):
        os.close(os.open(path := project.state.path(HEARTBEAT_FILE), os.O_CREAT | os.O_WRONLY, 0o600))
        os.utime(path)


def _published(state: str, old: WatchInfo, new: WatchInfo) -> WatchInfo:
    """Returns what commands now read. A full disk does not stop the runner: it tries again after its next step."""
    try:
        if new != old:
            watch_lock.publish(state, new)
    except OSError:
        return old
    return new


def _dashboard_line(link: str, state: str, is_private: bool) -> str:
    if is_private:
        return f"dashboard: {link}"
    address = link.rpartition("/login?")[0]
    return f"dashboard: {address} (`scriptrunner login --state {shlex.quote(state)}` prints the login link)"


def _open_with_retries(flags: Flags, log: Log, launchers: str) -> Project:
    """After a boot, the database may come up later than the runner."""
    while True:
        try:
            project = open_for_runner(flags)
        except StateDenied:
            raise
        except StoreUnavailable as error:
            log.fault("database", error)
            import_from_snapshot(launchers)  # The package may be upgraded during the wait.
            time.sleep(1)
        else:
            log.fault("database", None)
            return project


def _tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)
