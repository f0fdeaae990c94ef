"""Forgets a host that is gone for good."""

from runner.engine import registry
from runner.engine.completion.recorder import Recorder
from runner.engine.launchers import lost
from runner.model.audit import Action
from runner.model.errors import NotFound, UserError
from runner.model.run import Status
from runner.model.text import counted, printable
from runner.operations.project import Project
from runner.operations.task_state import status
from runner.operations.team import audit
from runner.store import hosts
from runner.store.records import claims


def forget(project: Project, name: str) -> str:
    """Its runs are recorded as lost, which frees their places. Returns a message that says what was done."""
    state = project.state
    named = [(host, is_up) for host, is_up in status.host_states(project) if host.name == name]
    if not named:
        raise NotFound(f"there is no host {printable(name)}; `scriptrunner hosts` lists them")
    # A machine that was set up afresh keeps its name, so one name may stand for a live host and for dead ones.
    gone = {host.id for host, is_up in named if not is_up and host.id != state.host}
    if not gone:
        if any(is_up for _, is_up in named):
            raise UserError(f"{name} is up; stop its runner and its runs first")
        raise UserError(f"{name} is this host; end its runs with `scriptrunner stop --all`, or forget it from another")
    held = {claim.run: claim for claim in claims.every(state.db) if claim.host in gone}
    events = [lost(claim, f"its host {name} was forgotten") for claim in held.values()]
    recorded = Recorder(state, registry.stored(state, project.settings)).finish(events, held, lapsing=list(held))
    with state.db.write():
        hosts.forget(state.db, gone, state.now())
        audit.record(project, Action.FORGET_HOST, {0: name})
    state.wake()
    count = sum(change.status is Status.LOST for change in recorded.changes)
    return f"forgot {name}" + (f"; recorded {counted(count, 'run')} as lost" if count else "")
