"""The runner that stays up."""

import os
import shlex
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from runner.catalog.catalog import Catalog
from runner.engine.loop import Engine, EngineMode
from runner.engine.pruner import Pruner
from runner.model.errors import StoreUnavailable, UserError
from runner.notify.outbox import Outbox
from runner.operations.exclusion import discovery, watch_lock
from runner.operations.exclusion.watch_lock import WatchInfo
from runner.operations.project import Flags, Project, open_for_runner, settings_for_runner
from runner.runtime import pid1, relay_server
from runner.runtime.log import Log
from runner.runtime.shutdown import Shutdown
from runner.store import wakeup
from runner.store.access import StateDenied
from runner.store.state import HEARTBEAT_FILE


def watch(flags: Flags, opening: Callable[[Project], str]) -> None:
    """Runs until a signal stops it. `opening` gives the text to show once the folder's tasks are stored."""
    if in_container := os.getpid() == 1:
        pid1.split_off_init()
    settings = settings_for_runner(flags)
    with ExitStack() as stack:
        stack.enter_context(watch_lock.held(settings.state, settings.tasks))
        log = stack.enter_context(closing(Log(settings)))
        registration = stack.enter_context(closing(discovery.Registration(settings, flags, log.warning)))
        project = _opened_patiently(flags, log)
        stack.enter_context(closing(project.state.db))
        stack.enter_context(relay_server.serving(project))
        link = ""
        if settings.web:
            from runner.web.server_process import Dashboard

            dashboard = Dashboard(settings, log.fault)
            link = dashboard.start()
            stack.callback(dashboard.stop)
        info = _published(settings.state, WatchInfo(), WatchInfo(link, settings.max_parallel))

        mode = EngineMode(plans=True, takes=lambda job: True)
        engine = stack.enter_context(closing(Engine(project.state, settings, log, mode, wakeup.WATCH)))
        shutdown = stack.enter_context(Shutdown(engine, log))
        catalog = Catalog(flags)
        hangups: list[int] = []
        under_nohup = signal.signal(signal.SIGHUP, lambda number, _: hangups.append(number)) == signal.SIG_IGN
        terminals = [fd for fd in (0, 1, 2) if os.isatty(fd) and not under_nohup]

        outbox = Outbox(project.state, lambda: engine.registry, log.fault)
        pruner = Pruner(project.state, lambda: engine.registry.settings, log)
        log.on_alerts, log.on_growth = outbox.wake, pruner.count

        engine.offer(catalog.scan())
        while not (engine.step() or shutdown.requested):
            pass
        from runner.catalog.watcher import Watcher  # Only now: what is due at the start does not wait for it.

        watcher = Watcher(catalog, engine.offer)
        mode.recheck = watcher.recheck
        if project.state.is_new:
            log.info(f"starting a new state in {project.state.db.place if project.state.db.shared else settings.state}")
        if in_container and not settings.database and not pid1.is_on_a_volume(settings.state):
            log.warning(
                f"{settings.state} is not on a volume, so history and jobs end with this container; mount one there"
            )
        for service in (watcher, outbox, pruner):
            service.start()
            stack.callback(service.stop)
        if settings.log_format == "text" and not engine.fault:
            log.announce(opening(project))
        log.info(f"watching {settings.tasks}")
        if link:
            # A container's terminal is its log too.
            log.announce(_dashboard_line(link, settings.state, is_private=os.isatty(1) and not in_container))
        _tell_systemd("READY=1")
        heartbeat, last_beat = project.state.path(HEARTBEAT_FILE), 0.0
        while not shutdown.requested:
            if engine.step() and time.monotonic() - last_beat > 0.9:
                last_beat = time.monotonic()
                if not project.state.is_intact():
                    raise UserError(f"{settings.state} was deleted or replaced under the runner; start it again")
                with suppress(OSError):
                    Path(heartbeat).touch(0o600)
                registration.refresh()
            info = _published(settings.state, info, WatchInfo(link, engine.registry.settings.max_parallel))
            if hangups:
                hangups.clear()
                if not all(map(os.isatty, terminals)):
                    break  # Its terminal was closed, and it must not go on unseen.
                log.reopen(engine.registry.settings)
                watcher.recheck()
        _tell_systemd("STOPPING=1")
        shutdown.wind_down()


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


def _opened_patiently(flags: Flags, log: Log) -> Project:
    """After a boot, the database may come up later than the runner."""
    while True:
        try:
            project = open_for_runner(flags)
        except StateDenied:
            raise
        except StoreUnavailable as error:
            log.fault("database", error)
            time.sleep(1)
        else:
            log.fault("database", None)
            return project


def _tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)
