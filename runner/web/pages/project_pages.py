"""The pages about the project as a whole: its audit log and its hosts."""

from starlette.responses import Response

from runner.operations import lookup
from runner.operations.project import Project
from runner.operations.task_state.status import host_loads
from runner.operations.team import audit
from runner.web.pages.layout import PAGE_ROWS, render
from runner.web.params import Params


def audit_log(project: Project, params: Params) -> Response:
    task = lookup.task_id(project, name) if (name := params.text("task")) else None
    found = audit.entries(project, task, PAGE_ROWS + 1, params.number("before"))
    older = found[PAGE_ROWS - 1].id if len(found) > PAGE_ROWS else None
    return render(project, params, "audit", entries=found[:PAGE_ROWS], older=older, subject=name)


def hosts(project: Project, params: Params) -> Response:
    return render(project, params, "hosts", loads=host_loads(project), here=project.state.host)
