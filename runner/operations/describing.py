"""All that there is to say about one task."""

from runner.catalog.tags import describe
from runner.engine.variables import worker_id
from runner.operations import documents, explaining
from runner.operations.overview import TaskView
from runner.operations.site import Site
from runner.store import workers


def details(site: Site, view: TaskView) -> documents.Document:
    """The task's document, with its settings (secrets masked), its workers and why it did or did not run."""
    task = view.task
    settings: dict[str, str] = {}
    for tag, value in describe(task.spec) if task.good else []:
        settings[tag] = f"{settings[tag]}\n{value}" if tag in settings else value
    counters = [documents.worker(worker_id(*key), w) for key, w in workers.of_task(site.state.db, task.id).items()]
    return documents.task(view) | {"settings": settings, "workers": counters, "why": explaining.why(site, task)}
