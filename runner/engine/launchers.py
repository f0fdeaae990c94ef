"""The launchers that an engine listens to: its own, and those that other engines left behind."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from runner.engine.events import Events, Fault
from runner.engine.registry import Registry
from runner.launcher.client import LauncherClient
from runner.launcher.protocol import FINAL_EVENTS, Ended, LauncherEvent, Output, Returned, Start
from runner.model.run import RESTARTED, Claim, Status
from runner.store.dispatch.workers import WorkerKey
from runner.store.records import claims
from runner.store.state import LAUNCHERS_FOLDER, State

SHORTAGE_BACKOFF_S = 1
SHORTAGE_OVER_AFTER_S = 5


class Launchers:
    def __init__(self, state: State, events: Events) -> None:
        self._state, self._events = state, events
        self._folder = state.path(LAUNCHERS_FOLDER)
        LauncherClient.pin_code(self._folder)
        self._clients: dict[str, LauncherClient] = {}
        self.stdin: int | None = None  # What the runs of new launchers read, in place of /dev/null.
        self._own: LauncherClient | None = None
        self._adopted: set[str] = set()
        self.runs: dict[int, Claim] = {}  # Each run whose end has yet to be recorded.
        self.unrecorded: list[LauncherEvent] = []  # The events of those runs that are not committed yet.
        self.late_output: list[tuple[str, Output]] = []  # Likewise of other runs, each with its launcher.
        self._stopped: set[int] = set()
        self._restarts: Mapping[int, int] | None = None
        self._has_failed_runs = False
        self._retry_at = 0.0  # Set while the machine is short of processes, descriptors or disk.

    @property
    def own(self) -> LauncherClient:
        """It is started on first use."""
        self._own = self._own or self._clients[self.start_another()]
        return self._own

    def take_as_own(self, client: LauncherClient) -> None:
        """For one that was started before the engine, to load meanwhile."""
        self._own = self._clients[client.id] = client

    def start_another(self) -> str:
        """Returns its id. Unless it becomes our own, it ends once it has no runs."""
        client = LauncherClient.start(self._folder, self.stdin)
        self._clients[client.id] = client
        return client.id

    def is_attached(self, launcher: str) -> bool:
        return launcher in self._clients

    def for_new_runs(self) -> str | None:
        """The id of our own launcher. None while it cannot start runs; jobs then keep their place and attempts."""
        if self._retry_at and time.monotonic() > self._retry_at + SHORTAGE_OVER_AFTER_S:
            self._retry_at = 0
            self._events.publish(Fault("launcher", None))
        return None if self.is_backing_off or self.own.done else self.own.id

    @property
    def is_backing_off(self) -> bool:
        return time.monotonic() < self._retry_at

    @property
    def has_own_runs(self) -> bool:
        return any(claim.launcher not in self._adopted for claim in self.runs.values())

    def unfinished(self) -> dict[WorkerKey, list[Claim]]:
        """The runs of each busy worker, in order."""
        found = defaultdict(list)
        for claim in self.runs.values():
            found[claim.task, claim.scope, claim.worker].append(claim)
        return {WorkerKey(*key): runs for key, runs in found.items()}

    def launch(self, claimed: Iterable[Claim], starts: Sequence[Start]) -> None:
        self.runs.update((claim.run, claim) for claim in claimed)
        by_launcher = defaultdict(list)
        for start in starts:
            by_launcher[self.runs[start.run].launcher].append(start)
        for launcher, its_starts in by_launcher.items():
            self._clients[launcher].launch(its_starts)

    def fail(self, run: int, cause: str) -> None:
        """End a run that could not be handed to a launcher."""
        now = time.time_ns() // 1_000_000
        self.unrecorded.append(Ended(run, Status.FAILED.value, now, now, message=cause))
        self._has_failed_runs = True

    def adopt(self) -> None:
        if not os.path.isdir(self._folder):
            return
        adopted = LauncherClient.adopt(self._folder)
        try:
            stored = sorted(claims.of_host(self._state.db, self._state.host)) if adopted else []
        except BaseException:
            for client in adopted:
                client.close()
            raise
        for client in adopted:
            self._clients[client.id] = client
            self._adopted.add(client.id)
            theirs = {claim.run: claim for claim in stored if claim.launcher == client.id}
            self.runs |= theirs
            client.expect(theirs)
            client.flush()

    def release_idle(self) -> None:
        """Let go of other launchers than our own, once their runs and output are all recorded."""
        busy = {claim.launcher for claim in self.runs.values()} | {launcher for launcher, _ in self.late_output}
        for client in list(self._clients.values()):
            if client is not self._own and client.id not in busy:
                self._drop(client)

    def _drop(self, client: LauncherClient) -> None:
        self._adopted.discard(client.id)
        self._clients.pop(client.id).close()

    def unaccounted(self, stored: Iterable[Claim]) -> list[LauncherEvent]:
        """Of this host's claims that are not in `runs`, a last event for each that no launcher will ever report on.

        An engine may die, or lose its database, between committing a claim and handing it over. A launcher removes its
        folder only when it has nothing left to report, so such a claim never started.
        """
        return [
            Returned(claim.run) if claim.started_at is None else lost(claim, "its launcher's files are gone")
            for claim in sorted(stored)
            if claim.launcher in self._clients or not os.path.exists(os.path.join(self._folder, claim.launcher))
        ]

    def filenos(self) -> list[int]:
        """Those of the launchers that are alive."""
        return [fd for client in self._clients.values() if not client.done and (fd := client.fileno()) is not None]

    def receive(self) -> list[LauncherEvent]:
        """Returns the new events about known runs."""
        events = []
        for client in self._clients.values():
            for event in client.receive():
                if (claim := self.runs.get(event.run)) and claim.launcher == client.id:
                    events.append(event)
                elif type(event) is Output:
                    self.late_output.append((client.id, event))
        self.unrecorded += events
        self._note_shortages(events)
        return events

    def _note_shortages(self, events: list[LauncherEvent]) -> None:
        for event in events:
            if type(event) is Returned and event.reason:
                self._retry_at = time.monotonic() + SHORTAGE_BACKOFF_S
                self._events.publish(Fault("launcher", f"cannot start runs: {event.reason}"))
            elif self._retry_at and type(event) is Ended:
                self._retry_at = min(self._retry_at, time.monotonic())  # That run has freed what it held.

    @property
    def needs_cycle(self) -> bool:
        return self._has_failed_runs or bool(self.late_output) or any(c.done for c in self._clients.values())

    def note_recorded(self, events: Sequence[LauncherEvent]) -> None:
        """They are committed. They include all events of their runs so far."""
        runs = {event.run for event in events}
        self.unrecorded = [event for event in self.unrecorded if event.run not in runs]
        for event in events:
            if isinstance(event, FINAL_EVENTS):
                self.runs.pop(event.run, None)
        self._stopped.intersection_update(self.runs.keys() if self._stopped else ())

    def acknowledge(self) -> None:
        """If all that was received is committed, the launchers may forget it."""
        self._has_failed_runs = False
        for client in () if self.unrecorded else list(self._clients.values()):
            client.acknowledge()
            if client.done:
                self._drop(client)
                if client is self._own:
                    self._own = None
                if client.faults:
                    self._events.publish(Fault("launcher", f"internal error in the launcher: {client.faults}"))

    def stop(self, run: int, reason: str) -> None:
        if run in self.runs and run not in self._stopped and (client := self._clients.get(self.runs[run].launcher)):
            self._stopped.add(run)
            client.stop(run, reason)

    def stop_all(self, requests: Iterable[tuple[int, str]]) -> None:
        for run, reason in requests:
            self.stop(run, reason)

    def set_deadlines(self, deadlines: Mapping[WorkerKey, float]) -> None:
        """For all runs of these workers. They are sent at once."""
        by_launcher: defaultdict[str, dict[int, float]] = defaultdict(dict)
        for key, runs in self.unfinished().items():
            for claim in runs if key in deadlines else ():
                by_launcher[claim.launcher][claim.run] = deadlines[key]
        for launcher in by_launcher.keys() & self._clients.keys():
            self._clients[launcher].set_deadlines(by_launcher[launcher])
        self.flush()

    def recall_all(self, registry: Registry) -> None:
        """Have every prefetched run returned."""
        for task in {key.task for key, runs in self.unfinished().items() if len(runs) > 1} & registry.tasks.keys():
            if self._own:
                self._own.recall(registry.tasks[task].spec.name)

    def follow_restarts(self, counts: Mapping[int, int], registry: Registry) -> None:
        """End all processes of each task whose count of restarts has changed since the last call."""
        known, self._restarts = self._restarts, counts
        if known is None or known == counts:
            return
        restarted = {task for task, count in counts.items() if known.get(task) != count}
        for task in restarted & registry.tasks.keys():
            self.retire(registry.tasks[task].spec.name, with_interpreter=True)
        # These include any that was claimed too late for the restart to see it.
        self.stop_all((run, RESTARTED) for run, claim in self.runs.items() if claim.task in restarted)

    def retire(self, task: str, with_interpreter: bool = False) -> None:
        """The task has changed or gone: take back its prefetched runs, and end the processes that were kept for it."""
        if self._own:
            self._own.recall(task)
            self._own.retire(task, with_interpreter)

    def flush(self) -> None:
        for client in self._clients.values():
            client.flush()

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()


def lost(claim: Claim, reason: str) -> Ended:
    """The recorder uses the run's stored start, if it has one."""
    now = time.time_ns() // 1_000_000
    return Ended(claim.run, Status.LOST.value, now, now, message=reason)
