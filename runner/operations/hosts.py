"""The hosts that share a database, with how busy each is."""

from collections import Counter
from typing import NamedTuple

from runner.model.host import Host
from runner.operations.project import Project
from runner.operations.status import host_states
from runner.store import slots


class HostLoad(NamedTuple):
    host: Host
    alive: bool
    running: int


def host_loads(project: Project) -> list[HostLoad]:
    running = Counter(claim.host for claim in slots.every(project.state.db) if claim.started_at is not None)
    return [HostLoad(host, alive, running[host.id]) for host, alive in host_states(project)]
