"""All that there is to say about one task."""

from runner.catalog.describe import describe
from runner.catalog.environment.masking import masked, shown_command, task_secrets
from runner.engine.command.run_env import worker_id
from runner.operations import documents, why
from runner.operations.project import Project
from runner.operations.status import TaskView
from runner.store import workers

_FREE_TEXT = ("args", "env", "interpreter")


def details(project: Project, view: TaskView) -> documents.Document:
    """The task's document, with its settings (secrets masked), its workers and why it did or did not run."""
    task = view.task
    secrets = task_secrets(task.spec, project.settings)
    settings: dict[str, str] = {}
    for tag, value in describe(task.spec) if task.good else []:
        value = masked(value, secrets) if tag in _FREE_TEXT else value
        settings[tag] = f"{settings[tag]}\n{value}" if tag in settings else value
    counters = [documents.worker(worker_id(*key), w) for key, w in workers.of_task(project.state.db, task.id).items()]
    document = documents.task(view)
    document["command"] = shown_command(task.spec, secrets) or document["command"]
    return document | {"settings": settings, "workers": counters, "why": why.why(project, task)}
