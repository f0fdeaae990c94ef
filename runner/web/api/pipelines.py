"""The JSON API's route for a pipeline."""

from starlette.responses import Response

from runner.operations.project import Project
from runner.operations.task_state import pipeline_view
from runner.web.api.queries import answer
from runner.web.params import Params


def pipeline(project: Project, params: Params) -> Response:
    params.only("id")
    view = pipeline_view.view(project, params.number("id") or 0)
    steps = [step._asdict() | {"links": [link._asdict() for link in step.links]} for step in view.steps]
    return answer(view._asdict() | {"steps": steps})
