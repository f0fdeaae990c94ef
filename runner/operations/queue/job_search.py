"""Pages through the posted jobs, and finds those that mention a text."""

from collections.abc import Sequence

from runner.model.errors import UserError
from runner.model.job import Job
from runner.model.text import printable
from runner.operations.project import Project
from runner.operations.queue import jobs
from runner.operations.queue.jobs import JobView, PageEnd
from runner.store.queue import queues

MAX_MATCHES = 20_000  # For an action on all of them. Each is read and masked first.
_LATER_PAGE_JOBS = 2000


def find(
    project: Project, depths: Sequence[queues.Depth], limit: int, after: PageEnd | None = None, text: str = ""
) -> list[JobView]:
    """In the order of `jobs.listed`. A job must have the text as it is shown, or a search could spell out a secret."""
    text, size = printable(text), limit
    spellings = {spelling.casefold() for spelling in queues.spellings(text)}

    def mentions(job: Job) -> bool:
        fields = [(getattr(job, name) or "").casefold() for name in queues.SEARCHED_FIELDS]
        return any(spelling in field for field in fields for spelling in spellings)

    found: list[JobView] = []
    while True:
        page = jobs.listed(project, depths, size, after, text)
        found += [view for view in page if mentions(view.job)]
        if len(found) >= limit or len(page) < size:
            return found[:limit]
        after, size = PageEnd.at(page[-1].job), _LATER_PAGE_JOBS


def matching_ids(project: Project, depths: Sequence[queues.Depth], text: str) -> set[int]:
    found = find(project, depths, MAX_MATCHES + 1, text=text)
    if len(found) > MAX_MATCHES:
        raise UserError(f"more than {MAX_MATCHES:,} jobs have this text; give a longer one, or choose by task instead")
    return {view.job.id for view in found}
