"""The real dispatcher, recorder and store, with a clock and launchers that the test moves by hand."""

import os
from collections import defaultdict, deque

from runner.catalog.catalog import Catalog
from runner.engine import registry
from runner.engine.cluster.leases import Leases
from runner.engine.command.resolver import Resolver
from runner.engine.completion.recorder import Recorder
from runner.engine.dispatcher.dispatcher import Dispatcher
from runner.engine.events import Events
from runner.engine.launchers import Launchers
from runner.engine.lock_waits import LockWaits
from runner.engine.mode import WATCH
from runner.launcher.protocol import Ended, Returned, Started
from runner.model.post import Post, PostOptions
from runner.operations.posting import enqueue
from runner.operations.project import Project
from runner.store.state import State


class Cluster:
    """Hosts that share the project's task folder. Without a URL there can be only one."""

    def __init__(self, project, url="", hosts=1):
        self.now, name = 1_800_000_000_000, os.urandom(4).hex()
        self.hosts = [Host(self, project, url, name, number) for number in range(hosts)]
        self.db, self.project = self.hosts[0].state.db, self.hosts[0].project

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            host.state.db.close()

    def task(self, name):
        return self.hosts[0].registry.by_name[name]

    def post(self, task, *options, payload="null"):
        """One post, with a job for each dict of options. Returns their ids."""
        posts = [Post(payload, PostOptions(**each)) for each in options]
        return [job.id for job in enqueue.post(self.project, self.task(task), posts)]


class Host:
    def __init__(self, cluster, project, url, name, number):
        self.state = state = State(str(project.root / f"state-{name}-{number}"), url, name)
        state.now, state.db.clock_offset, state.db.joins_by_index = lambda: cluster.now, lambda: 0, True
        self._catalog = Catalog({"tasks": str(project.tasks), "state": state.folder})
        self.registry = registry.stored(state, self._catalog.settings)
        self.scan()
        self._launchers = Launchers(state, Events())
        leases = Leases(state, self._launchers, Events())
        self.dispatcher = Dispatcher(state, self._launchers, leases, LockWaits(""))
        self.queues = defaultdict(deque)  # Each worker's unfinished claims, as its launcher has them.
        self.running = {}  # When each run that is under way started.
        self._last_success, self._events = {}, []

    def scan(self):
        listing = self._catalog.scan()
        with self.state.db.write():
            self.registry, _ = registry.apply_listing(self.state, self.registry, listing, "", self.state.now())
        self.project, self._resolver = Project(listing.settings, self.state, {}), Resolver(listing.settings)

    def record(self):
        events, self._events = self._events, []
        if events:
            recorded = Recorder(self.state, self.registry).finish(events, self._launchers.runs)
            self._launchers.note_recorded(events)
            self.dispatcher.prefetcher.learn(recorded.changes, recorded.returned)

    def claim(self):
        """Returns the new claims."""
        choice, claimed = self.dispatcher.claim(self.registry, self._resolver, WATCH, self.state.host, 0, True)
        for name in choice.recalled:
            self.recall(self.registry.by_name[name].id)
        self._launchers.runs.update((claim.run, claim) for claim in claimed.claims)
        for start in claimed.starts:
            claim = self._launchers.runs[start.run]
            queue = self.queues[worker := (claim.task, claim.worker)]
            if start.follows in (0, queue[-1].run if queue else self._last_success.get(worker)):
                queue.append(claim)
            else:
                self._events.append(Returned(claim.run))
        now = self.state.now()
        self._events += [Ended(run, "failed", now, now, message=cause) for run, cause in claimed.cannot_start.items()]
        return claimed.claims

    def cycle(self):
        """Until the engine would sleep."""
        self.record()
        claims = self.claim()
        while self.dispatcher.next_due <= self.state.now():
            self.record()
            claims += self.claim()
        return claims

    def busy_workers(self):
        return [worker for worker, queue in sorted(self.queues.items()) if queue]

    def start(self, worker):
        claim = self.queues[worker][0]
        self.running[claim.run] = self.state.now()
        self._events.append(Started(claim.run, self.state.now()))
        return claim

    def end(self, worker, status="succeeded", continues=False):
        claim = self.queues[worker].popleft()
        self._events.append(
            Ended(claim.run, status, self.running.pop(claim.run), self.state.now(), continues=continues)
        )
        if status == "succeeded" and not continues:
            self._last_success[worker] = claim.run
        else:
            self._return_unstarted(worker)
        return claim

    def recall(self, task):
        for worker in self.busy_workers():
            if worker[0] == task:
                self._return_unstarted(worker)

    def _return_unstarted(self, worker):
        queue = self.queues[worker]
        while queue and queue[-1].run not in self.running:
            self._events.append(Returned(queue.pop().run))

    def drain(self):
        """Run all that can start at this time. Returns the jobs, in the order in which they started."""
        started = []
        while self.cycle() or self.busy_workers():
            while workers := self.busy_workers():
                started += [self.start(worker).job for worker in workers]
                for worker in workers:
                    self.end(worker)
        return started
