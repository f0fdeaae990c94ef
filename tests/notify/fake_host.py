"""A real store in which runs are recorded as the engine records them, with no process behind them."""

from runner.engine import registry
from runner.engine.completion.recorder import Recorder
from runner.launcher.protocol import Ended, Output
from runner.model.job import Kind
from runner.model.listing import Listing
from runner.model.run import Claim
from runner.model.settings import Settings
from runner.model.task import Entry, Origin, Source, TaskSpec
from runner.notify.delivery import Delivery
from runner.notify.monitor import Monitor
from runner.notify.outbox import Outbox
from runner.notify.targets import due_at
from runner.store import alerts, hosts, tasks
from runner.store.queue import jobs, ready
from runner.store.records import claims
from runner.store.state import State

NOWHERE = ("json://127.0.0.1:1/never-sent",)  # For tests that only look at what is stored.


class FakeHost:
    def __init__(self, folder, url="", project=""):
        self.state = State(str(folder), url, project)
        self.db, self.state.reopened = self.state.db, self._reopened
        self.settings = Settings(str(folder), str(folder), host="box", timezone="UTC")
        self.registry = registry.stored(self.state, self.settings)
        self.entries, self.problems, self.faults = {}, (), {}

    def close(self):
        self.db.close()

    def configure(self, **settings):
        self.settings = self.settings._replace(**settings)
        self.scan()

    def task(self, name, problems=(), variables=(), command="", **tags):
        source = Source(Origin.SCRIPT, "/tasks", f"/tasks/{name}", command=command, variables=tuple(variables))
        self.entries[name] = Entry(TaskSpec(name, source, **tags), tuple(problems))
        self.scan()

    def scan(self):
        listing = Listing(self.settings, dict(self.entries), tuple(self.problems))
        with self.db.write(durable=False):
            self.registry, _ = registry.apply_listing(self.state, self.registry, listing, "", self.state.now())
            hosts.renew(self.db, self.state.host, self.state.now(), 1, 10_000, 300_000)

    def skip(self, ms):
        offset = self.db.clock_offset() + ms
        self.db.clock_offset = lambda: offset

    def _reopened(self):
        """With the same clock."""
        state = State(self.state.folder, self.state.url, self.state.project)
        state.db.clock_offset = lambda: self.db.clock_offset()
        return state

    def run(self, name, *statuses, message="exit 1", stderr="", output=b"", attempt=1):
        """One run for each status, recorded in one transaction. True if something was stored."""
        at, events = self.machine_time(), []
        for status in statuses:
            run = self.claim(name, attempt)
            events += [Output(run, 0, 1, output)] if output else []
            error = {} if status == "succeeded" else {"message": message, "stderr_tail": stderr}
            events.append(Ended(run, status, at, at, **error))
        return self.record(events)

    def machine_time(self):
        return self.state.now() - self.db.clock_offset()

    def claim(self, name, attempt=1, own_worker=False):
        """Returns the new run's id."""
        with self.db.transaction(durable=False):
            task, now = tasks.id_named(self.db, name), self.state.now()
            ((run, job, *_),) = ready.take(self.db, list(jobs.add(self.db, [jobs.new(task, Kind.SCHEDULE, now, now)])))
            claim = Claim(
                run, task, job, "schedule", attempt, self.state.host, "", "", run if own_worker else 1, "", None
            )
            claims.add(self.db, [claim])
            jobs.mark_running(self.db, [claim])
        return run

    def record(self, events):
        known = {claim.run: claim for claim in claims.every(self.db)}
        return Recorder(self.state, self.registry).finish(events, known).has_stored_alerts

    def send_what_is_due(self):
        """In this process, so that a test's patches apply."""
        now = self.state.now()
        if due := [target for target in alerts.targets_with_work(self.db, "") if due_at(target, now) <= now]:
            with self.db.write(durable=False):
                alerts.lease(self.db, due, "test", now)
            Delivery(self.state, self.settings, "test").run()

    def pause(self, name, paused=True):
        with self.db.write():
            tasks.set_paused(self.db, [tasks.id_named(self.db, name)], paused)

    def waiting(self):
        targets = alerts.targets_with_work(self.db, self.state.host)
        return [alert for target in targets for alert in alerts.waiting_for(self.db, target.id, 10**6)]

    def news(self):
        """Run the monitor, and take the waiting alerts."""
        Monitor(self.state, self.registry).check()
        found = self.waiting()
        with self.db.write(durable=False):
            alerts.delete(self.db, [alert.id for alert in found])
        return [f"{alert.facts['task']} {alert.kind}" for alert in found]

    def outbox(self):
        return Outbox(self.state, lambda: self.registry, self.faults.__setitem__)

    def drain(self):
        """Returns the faults that were not cleared."""
        self.outbox().drain()
        return [str(fault) for fault in self.faults.values() if fault]
