"""The limits on how many runs may be under way."""

from collections import Counter
from collections.abc import Iterable

from runner.model.job import Kind
from runner.model.run import Claim


class Load:
    """What the runs under way take up. The runs of one chain share one worker, and count once."""

    def __init__(self, claims: Iterable[Claim], host: str) -> None:
        self._host, self._claims = host, list(claims)
        self._workers: dict[tuple[int, str], dict[int, Claim]] = {}
        self.locks: dict[str, Claim] = {}
        self.queues: Counter[str] = Counter()
        self.here = 0
        for claim in self._claims:
            self.add(claim)

    def add(self, claim: Claim) -> None:
        workers = self._workers.setdefault((claim.task, claim.scope), {})
        if claim.worker not in workers:
            workers[claim.worker] = claim
            self.queues[claim.queue] += 1
            self.here += claim.host == self._host and claim.kind != Kind.EVENT
            if claim.lock:
                self.locks[claim.lock] = claim

    def workers(self, task: int, scope: str) -> dict[int, Claim]:
        return self._workers.get((task, scope), {})

    def chains(self, task: int, launcher: str, queue: str) -> dict[int, list[int]]:
        """For each worker that the launcher has busy with this task and queue, its runs, unless one is to stop."""
        own = [claim for claim in self._claims if claim.task == task and claim.launcher == launcher]
        found: dict[int, list[int]] = {}
        for claim in own:
            found.setdefault(claim.worker, []).append(claim.run)
        return {} if any(claim.stop or claim.queue != queue for claim in own) else found
