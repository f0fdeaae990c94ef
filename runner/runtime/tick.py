"""One pass of the runner, for cron or a CI timer."""

import threading
import time
from contextlib import ExitStack, closing

from runner.engine.loop import Engine, Remit
from runner.engine.pruner import HOUR, Housekeeping
from runner.model.job import Job, Kind
from runner.notify.outbox import Courier
from runner.operations.exclusion import discovery
from runner.operations.project import Flags, open_for_runner
from runner.runtime import relay_server
from runner.runtime.log import Log
from runner.runtime.rescanner import Rescanner
from runner.runtime.shutdown import Shutdown


def tick(flags: Flags, duration: int | None = None, as_command: bool = False) -> int:
    """Run what has come due, go on for `duration`, and wait for the runs. Returns the number of runs that failed."""
    began = time.monotonic()
    site = open_for_runner(flags)
    with ExitStack() as stack:
        stack.enter_context(closing(site.state.db))
        log = stack.enter_context(closing(Log(site.settings, owns_stderr=as_command)))
        stack.enter_context(closing(discovery.Registration(site.settings, flags, log.warning)))
        stack.enter_context(relay_server.serving(site))
        remit = Remit(plans=True, ticking=True, takes=_is_for_a_tick)
        engine = stack.enter_context(closing(Engine(site.state, site.settings, log, remit)))
        shutdown = stack.enter_context(Shutdown(engine, log, threading.current_thread() is threading.main_thread()))
        courier = Courier(site.state, lambda: engine.roster, log.fault)
        housekeeping = Housekeeping(site.state, lambda: engine.roster.settings, log)
        log.on_alerts = courier.wake

        def has_a_turn_left(job: Job) -> bool:
            turns = engine.planner.loop_turns
            if job.kind != Kind.LOOP:
                return _is_for_a_tick(job)
            return job.id in turns and job.run in (None, turns[job.id])

        Rescanner(site, engine).scan()
        if duration is None:
            remit.takes = has_a_turn_left
        _first_turn(engine)
        courier.start()
        stack.callback(courier.stop)
        if duration is not None:
            while not shutdown.requested and (left := began + duration / 1000 - time.monotonic()) > 0:
                engine.step(min(left, 1))
            remit.takes = lambda job: _is_for_a_tick(job) and job.kind not in (Kind.LOOP, Kind.POSTED)
        remit.plans = False
        while not shutdown.requested and (engine.launchers.started_here() or engine.is_behind):
            engine.step()
        if shutdown.requested:
            shutdown.wind_down()
        else:
            courier.drain()
            if site.state.now() - site.state.db.counter("pruned_at") not in range(HOUR // 6):
                housekeeping.prune()
    return log.failed_runs


def _is_for_a_tick(job: Job) -> bool:
    """A `run` on this host sees to its own job."""
    return not (job.kind == Kind.MANUAL and job.host)


def _first_turn(engine: Engine) -> None:
    deadline = time.monotonic() + 10
    while not engine.step():
        if engine.fault and time.monotonic() > deadline:
            raise engine.fault
