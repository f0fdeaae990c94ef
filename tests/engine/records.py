"""Tasks, jobs and claims for tests of the engine's pure functions."""

from runner.model.job import Job, Kind
from runner.model.run import Claim
from runner.model.slot import Slot
from runner.model.task import Origin, Source, TaskSpec, Timing
from runner.model.trigger import Trigger


def spec(schedule="daily", **settings):
    timing, trigger = (Timing((schedule,)), Trigger.SCHEDULE) if schedule else (Timing(), Trigger.LOOP)
    return TaskSpec("a", Source(Origin.SCRIPT, "/", "/a"), **{"timing": timing, "triggers": (trigger,), **settings})


def job(kind=Kind.SCHEDULE, **details):
    return Job(1, 1, kind, "ready", 0, 0, **details)


def claim(kind=Kind.SCHEDULE, run=7, worker=1, attempt=1, **details):
    return Claim(run, 1, 1, kind, attempt, "here", "l", "", worker, "", None, 0)._replace(**details)


def slot(kind=Kind.SCHEDULE, run=7, worker=1, task=1, **details):
    """That of a busy worker."""
    return Slot(f"workers:{task}:", worker, task, "", worker, "here", "l", run, kind, "", "")._replace(**details)
