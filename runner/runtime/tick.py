"""`scriptrunner tick`: one pass of the runner, for cron or a CI timer."""

import threading
import time
from collections import Counter
from contextlib import ExitStack, closing

from runner.engine.events import RunsChanged
from runner.engine.loop import Engine
from runner.engine.mode import EngineMode
from runner.engine.pruner import Pruner
from runner.launcher.snapshot import import_from_snapshot
from runner.model.job import Job, Kind
from runner.model.run import FAILURES, Status
from runner.operations.exclusion import discovery
from runner.operations.project import Flags, open_for_runner
from runner.runtime import relay_server
from runner.runtime.activity_log import ActivityLog
from runner.runtime.alert_delivery import outbox_for
from runner.runtime.log import Log
from runner.runtime.rescanner import Rescanner
from runner.runtime.shutdown import Shutdown
from runner.store.state import LAUNCHERS_FOLDER

CYCLE_TIMEOUT_S = 10


def tick(flags: Flags, duration: int | None = None, as_command: bool = False) -> int:
    """Run what has come due, go on for `duration`, and wait for the runs. Returns the number of runs that failed."""
    began = time.monotonic()
    project = open_for_runner(flags)
    with ExitStack() as stack:
        stack.enter_context(closing(project.state.db))
        log = stack.enter_context(closing(Log(project.settings, owns_stderr=as_command)))
        stack.enter_context(closing(discovery.Registration(project.settings, flags, log.warning)))
        stack.enter_context(relay_server.serving(project))
        engine = stack.enter_context(closing(Engine(project.state, project.settings)))
        if as_command:
            import_from_snapshot(project.state.path(LAUNCHERS_FOLDER))
        shutdown = stack.enter_context(Shutdown(engine, log, threading.current_thread() is threading.main_thread()))
        ActivityLog(log, engine.events)
        outbox, statuses = outbox_for(engine), Counter[Status]()
        engine.events.subscribe(RunsChanged, lambda event: statuses.update(change.status for change in event.changes))

        def with_each_loop_once(job: Job) -> bool:
            loops = engine.scheduler.tick_loops
            return job.id in loops and job.run in (None, loops[job.id]) if job.kind == Kind.LOOP else _is_for_tick(job)

        mode = EngineMode(
            schedules=True, is_tick=True, accepts=with_each_loop_once if duration is None else _is_for_tick
        )
        Rescanner(project, engine).scan(may_fork=as_command)
        _complete_a_cycle(engine, mode)
        outbox.start()
        stack.callback(outbox.stop)
        if duration is not None or any(task.spec.on_file for task in engine.registry.tasks.values()):
            _take_files(engine, mode._replace(schedules=duration is not None), shutdown, stack)
        if duration is not None:
            while not shutdown.requests and (left := began + duration / 1000 - time.monotonic()) > 0:
                engine.step(mode, min(left, 1))
            mode = mode._replace(accepts=lambda job: _is_for_tick(job) and job.kind not in (Kind.LOOP, Kind.POSTED))
        finishing = mode._replace(schedules=False)
        while not shutdown.requests and (engine.launchers.has_own_runs or engine.has_startable_jobs):
            engine.step(finishing)
        if shutdown.requests:
            shutdown.wind_down()
        else:
            outbox.drain()
            Pruner(engine).prune_after_tick()
    return sum(statuses[status] for status in FAILURES)


def _complete_a_cycle(engine: Engine, mode: EngineMode) -> None:
    deadline = time.monotonic() + CYCLE_TIMEOUT_S
    while not engine.step(mode):
        if engine.fault and time.monotonic() > deadline:
            raise engine.fault


def _take_files(engine: Engine, mode: EngineMode, shutdown: Shutdown, stack: ExitStack) -> None:
    """Goes on until the files that are in the inboxes now have their jobs, and the engine has seen those."""
    from runner.engine.inboxes.inboxes import Inboxes

    inboxes = Inboxes(engine)
    inboxes.start()
    stack.callback(inboxes.stop)
    while inboxes.are_catching_up and not shutdown.requests:
        engine.step(mode, 0.01)
    engine.wake()
    _complete_a_cycle(engine, mode)


def _is_for_tick(job: Job) -> bool:
    """A `run` on this host starts its own job."""
    return not (job.kind == Kind.MANUAL and job.host)
