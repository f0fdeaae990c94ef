"""What every page shows round its own content."""

import os
from typing import Any

from starlette.responses import Response

from runner.operations.project import Project
from runner.operations.task_state.status import host_states
from runner.schedule.machine_zone import machine_zone
from runner.schedule.zones import parse_zone
from runner.web import health, rendering
from runner.web.auth import base_path
from runner.web.params import Params

PAGE_ROWS = 50


def zone_key(project: Project) -> str:
    """The zone in which the pages show and read times."""
    return project.settings.timezone or machine_zone()


def render(project: Project, params: Params, template: str, /, **values: Any) -> Response:
    """Render the template with these values, and with those that every page uses."""
    settings, known = project.settings, host_states(project)
    return rendering.page(
        template,
        base_path(settings),
        rendering.Clock(project.state.now(), parse_zone(zone_key(project))),
        query=params.fields,
        token=params.token,
        project=settings.project or next((host.name for host, _ in known if host.id == project.state.host), ""),
        hosts=known,
        several=len(known) > 1,
        hosts_down={host.name for host, _ in known} - {host.name for host, alive in known if alive},
        healthy=health.engine_is_healthy(settings),
        place=lambda file: os.path.relpath(file, settings.tasks) if file.startswith(f"{settings.tasks}/") else file,
        **values,
    )
