"""One pass of the runner, for cron or a CI timer."""

import threading
import time
from contextlib import ExitStack, closing

from runner.engine.loop import Engine, EngineMode
from runner.engine.pruner import HOUR, Pruner
from runner.model.job import Job, Kind
from runner.notify.outbox import Outbox
from runner.operations.exclusion import discovery
from runner.operations.project import Flags, open_for_runner
from runner.runtime import relay_server
from runner.runtime.log import Log
from runner.runtime.rescanner import Rescanner
from runner.runtime.shutdown import Shutdown


def tick(flags: Flags, duration: int | None = None, as_command: bool = False) -> int:
    """Run what has come due, go on for `duration`, and wait for the runs. Returns the number of runs that failed."""
    began = time.monotonic()
    project = open_for_runner(flags)
    with ExitStack() as stack:
        stack.enter_context(closing(project.state.db))
        log = stack.enter_context(closing(Log(project.settings, owns_stderr=as_command)))
        stack.enter_context(closing(discovery.Registration(project.settings, flags, log.warning)))
        stack.enter_context(relay_server.serving(project))
        mode = EngineMode(plans=True, ticking=True, takes=_is_for_a_tick)
        engine = stack.enter_context(closing(Engine(project.state, project.settings, log, mode)))
        shutdown = stack.enter_context(Shutdown(engine, log, threading.current_thread() is threading.main_thread()))
        outbox = Outbox(project.state, lambda: engine.registry, log.fault)
        pruner = Pruner(project.state, lambda: engine.registry.settings, log)
        log.on_alerts = outbox.wake

        def has_a_turn_left(job: Job) -> bool:
            turns = engine.scheduler.loop_turns
            if job.kind != Kind.LOOP:
                return _is_for_a_tick(job)
            return job.id in turns and job.run in (None, turns[job.id])

        Rescanner(project, engine).scan()
        if duration is None:
            mode.takes = has_a_turn_left
        _first_turn(engine)
        outbox.start()
        stack.callback(outbox.stop)
        if duration is not None:
            while not shutdown.requested and (left := began + duration / 1000 - time.monotonic()) > 0:
                engine.step(min(left, 1))
            mode.takes = lambda job: _is_for_a_tick(job) and job.kind not in (Kind.LOOP, Kind.POSTED)
        mode.plans = False
        while not shutdown.requested and (engine.launchers.started_here() or engine.is_behind):
            engine.step()
        if shutdown.requested:
            shutdown.wind_down()
        else:
            outbox.drain()
            if project.state.now() - project.state.db.counter("pruned_at") not in range(HOUR // 6):
                pruner.prune()
    return log.failed_runs


def _is_for_a_tick(job: Job) -> bool:
    """A `run` on this host sees to its own job."""
    return not (job.kind == Kind.MANUAL and job.host)


def _first_turn(engine: Engine) -> None:
    deadline = time.monotonic() + 10
    while not engine.step():
        if engine.fault and time.monotonic() > deadline:
            raise engine.fault
