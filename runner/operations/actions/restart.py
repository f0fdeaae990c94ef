"""Restarts a task, so that its next run begins in a new process, with the files as they are now."""

from collections.abc import Sequence

from runner.model.audit import Action
from runner.model.job import JobState, Kind
from runner.model.run import RESTARTED
from runner.model.task import Task
from runner.operations.actions import control
from runner.operations.project import Project
from runner.operations.task_state import status
from runner.store import tasks
from runner.store.queue import jobs


def restart(project: Project, task: Task) -> list[int]:
    """Returns the runs that were asked to end. Each host's engine does that, and ends the task's idle processes."""
    db, asked_at = project.state.db, project.state.now()
    # One transaction, so that no engine starts a loop's next iteration before it has seen the restart.
    with db.transaction():
        asked = control.request_stops(project, [task.id], None, Action.RESTART, RESTARTED)
        tasks.count_restart(db, task.id)
    # Another one, since an engine locks jobs before their tasks.
    with db.transaction():
        now = project.state.now()
        for job in jobs.waiting_outside_lanes(db, [task.id]):
            if job.kind == Kind.LOOP and job.state == JobState.DELAYED and job.queued_at <= asked_at:
                jobs.reschedule(db, job.id, now, max(now, task.spec.timing.first or 0))
    project.state.wake()
    return asked


def message(project: Project, task: Task, asked: Sequence[int], has_waited: bool) -> str:
    """What became of its runs, and when it starts again."""
    runs = (control.stopped_message if has_waited else control.stopping_message)(project, asked)
    (view,) = status.views(project, [task])
    if view.block:
        future = f"it will not start by itself ({view.block})"
    elif not status.has_runner(project, task.spec):
        future = "no runner is up to start it"
    else:
        future = "it starts again now" if task.spec.is_loop else "its next run gets a new process"
    return f"{'restarted' if has_waited else 'restarting'} {task.spec.name}: {runs}; {future}"
