"""Keys, priorities and rates in the real dispatcher and store, on both databases, against a simple model."""

import random
from contextlib import closing

import pytest

from runner.engine.dispatcher.claims import ClaimWriter
from runner.model.post import Post, PostOptions
from runner.operations import lookup
from runner.operations.actions import manual_jobs
from runner.operations.posting import enqueue
from runner.operations.queue import jobs
from runner.store import hosts
from runner.store.dispatch import replacements
from runner.store.queue import job_records, keys, queues
from runner.store.queue import jobs as stored_jobs
from tests.engine.dispatcher.simulation import Cluster


def model_order(posted):
    """For one worker: the highest priority, and then the earliest, among the jobs that are first of their key."""
    waiting, order = dict(posted), []
    while waiting:
        firsts = {options["key"] or id: id for id, options in reversed(waiting.items())}
        order.append(best := min(firsts.values(), key=lambda id: (-waiting[id]["priority"], id)))
        del waiting[best]
    return order


def random_options(rng, count):
    return [{"key": rng.choice(["a", "b", "c", None]), "priority": rng.choice([-1, 0, 0, 5])} for _ in range(count)]


def test_one_worker_takes_jobs_in_the_models_order(simulate):
    cluster = simulate("")
    for seed in range(8):
        rng, posted = random.Random(seed), {}
        for _ in range(8):
            options = random_options(rng, rng.choice([1, 1, 6]))
            posted |= zip(cluster.post("job.sh", *options), options, strict=True)
        assert cluster.hosts[0].drain() == model_order(posted), seed


class Model:
    """What may start, given all that has happened."""

    def __init__(self, rate):
        self.rate, self.starts = rate, []
        self.unfinished, self.running = {}, {}  # The keys, by job.
        self.done, self.failures = set(), {}

    def start(self, job, key, now):
        assert key is None or key not in self.running.values(), f"job {job} started beside another of its key"
        earlier = [id for id, its in self.unfinished.items() if key and its == key and id < job]
        assert not earlier, f"job {job} overtook {earlier}"
        assert job not in self.done
        self.running[job] = key
        self.starts.append(now)
        starts, window = self.rate
        assert len(self.starts) <= starts or self.starts[-starts - 1] <= now - window

    def end(self, job, status, continues):
        del self.running[job]
        self.failures[job] = self.failures.get(job, 0) + 1 if status == "failed" else 0
        if (status == "succeeded" and not continues) or self.failures[job] > 1:
            self.unfinished.pop(job, None)
            self.done.add(job)


@pytest.mark.parametrize("seed", range(3))
def test_whatever_happens_no_job_starts_out_of_turn_and_none_is_stranded(simulate, seed):
    rng, rate = random.Random(seed), (7, 40) if seed % 3 == 2 else (10**6, 1)
    tags = "@workers 3 @retries 1 @retryDelay 5ms" + " @rate 7/40ms" * (rate[1] > 1)
    cluster, model = simulate(tags, hosts=2), Model(rate)

    def advance(host, worker):
        if (claim := host.queues[worker][0]).run not in host.running:
            model.start(host.start(worker).job, claim.key, cluster.now)
        status, continues = rng.choices([("succeeded", False), ("succeeded", True), ("failed", False)], [12, 1, 2])[0]
        if rng.random() < 0.8:
            model.end(host.end(worker, status, continues).job, status, continues)

    for _ in range(500):
        host, action = rng.choice(cluster.hosts), rng.random()
        if action < 0.15:
            options = random_options(rng, rng.choice([1, 1, 5]))
            options[0] |= {"delay": rng.choice([None, None, "9ms"]), "replace": options[0]["key"] == "c"}
            model.unfinished |= zip(cluster.post("job.sh", *options), (each["key"] for each in options), strict=True)
        elif action < 0.18 and (waiting := [j.id for j in listed(cluster) if j.state in ("ready", "delayed")]):
            jobs.cancel(cluster.project, [rng.choice(waiting)])
        elif action < 0.2:
            host.recall(cluster.task("job.sh").id)
        elif action < 0.3:
            cluster.now += rng.randrange(8)
        elif action < 0.55:
            rng.choice([host.record, host.claim, host.cycle, host.cycle])()
        elif workers := host.busy_workers():
            advance(host, rng.choice(workers))
        if action < 0.55:
            cancelled = cluster.db.values("SELECT id FROM jobs WHERE state = 'cancelled'")
            for id in set(cancelled) & model.unfinished.keys():
                del model.unfinished[id]
                model.done.add(id)

    for _ in range(1000):
        cluster.now += 20
        for host in cluster.hosts:
            host.cycle()
            model.unfinished = {id: key for id, key in model.unfinished.items() if state(cluster, id) != "cancelled"}
            while workers := host.busy_workers():
                advance(host, workers[0])
            host.record()
        if not model.unfinished:
            break
    assert {job.state for job in listed(cluster)} <= {"failed"}
    assert len(model.starts) > 100


def listed(cluster):
    return [job for depth in queues.depths(cluster.db) for job in queues.front(cluster.db, depth, 10_000)]


def state(cluster, id):
    return job_records.find(cluster.db, id).state


def test_jobs_of_one_key_are_prefetched_and_each_worker_gets_its_own_key(simulate):
    cluster = simulate("@workers 3")
    (host,) = cluster.hosts
    cluster.post("job.sh", {})
    host.drain()  # Now it knows that they are quick.
    for key in "ab" * 20:
        cluster.post("job.sh", {"key": key})
    host.cycle()
    assert sorted([claim.key for claim in queue] for queue in host.queues.values()) == [["a"] * 20, ["b"] * 20]


def test_a_key_that_waits_leaves_the_lane_to_the_others(simulate, monkeypatch):
    monkeypatch.setattr(keys, "PARKED_PER_CLAIM", 8)
    cluster = simulate("")
    (host,) = cluster.hosts
    blocked = cluster.post("job.sh", {"key": "a", "delay": "1h"})
    blocked += [id for _ in range(30) for id in cluster.post("job.sh", {"key": "a", "priority": 9})]
    others = cluster.post("job.sh", {"key": "b"}, {})
    assert host.drain() == others
    assert host.dispatcher.next_due == cluster.now + 3_600_000
    assert [job.id for job in listed(cluster)] == blocked
    jobs.cancel(cluster.project, blocked[:2])
    assert host.drain() == blocked[2:]


def test_a_cancelled_job_holds_its_key_until_its_run_has_stopped(simulate):
    cluster = simulate("@workers 2")
    (host,) = cluster.hosts
    first, second = cluster.post("job.sh", {"key": "a"}, {"key": "a"})
    host.cycle()
    host.start(worker := host.busy_workers()[0])
    jobs.cancel(cluster.project, [first])
    assert host.cycle() == []
    host.end(worker, "stopped")
    assert host.drain() == [second]


def rerun_first(cluster):
    return manual_jobs.rerun(cluster.project, lookup.run(cluster.project, 1), "alice")[1]


def test_a_rerun_takes_its_turn_among_the_jobs_of_its_key(simulate):
    cluster = simulate("@workers 4", hosts=2)
    cluster.post("job.sh", {"key": "a"})
    cluster.hosts[0].drain()
    expected = [*cluster.post("job.sh", {"key": "a"}, {"key": "a"}), rerun_first(cluster)]
    expected += cluster.post("job.sh", {"key": "a"}, {"key": "a"})
    started = []
    for _ in range(20):
        for host in cluster.hosts[::-1]:
            host.cycle()
        busy = [(host, worker) for host in cluster.hosts for worker in host.busy_workers()]
        assert len(busy) <= 1
        for host, worker in busy:
            started.append(host.start(worker).job)
            host.end(worker)
    assert started == expected


def test_a_rerun_is_not_claimed_if_its_key_was_taken_after_it_was_chosen(simulate, monkeypatch):
    cluster = simulate("@workers 2 @retries 0")
    (host,) = cluster.hosts
    _, failing = cluster.post("job.sh", {"key": "a"}, {"key": "a"})
    for status in ("succeeded", "failed"):
        host.cycle()
        host.start(worker := host.busy_workers()[0])
        host.end(worker, status)
    host.record()
    again, write = rerun_first(cluster), ClaimWriter.write
    with monkeypatch.context() as patch:
        patch.setattr(ClaimWriter, "write", lambda *args: jobs.retry(cluster.project, [failing]) and write(*args))
        assert host.claim() == []
    assert host.drain() == [failing, again]


@pytest.mark.parametrize("ending", ["interrupted", "skipped", "forgotten"])
def test_a_rerun_that_never_starts_frees_its_key(simulate, ending):
    cluster = simulate("@workers 2", hosts=2)
    host, other = cluster.hosts[0], cluster.hosts[-1]
    cluster.post("job.sh", {"key": "a"})
    host.drain()
    if ending == "skipped":  # By @overlap.
        manual_jobs.run(cluster.project, cluster.task("job.sh"), manual_jobs.Request("alice"))
        host.cycle()
    again = rerun_first(cluster)
    (later,) = cluster.post("job.sh", {"key": "a"})
    with cluster.db.write():
        keys.park(cluster.db, stored_jobs.lane(cluster.task("job.sh").id, "default"))
        if ending == "forgotten":
            hosts.forget(cluster.db, [host.state.host], cluster.now)
    if ending == "interrupted":
        manual_jobs.withdraw(cluster.project, [again], "interrupted")
    if ending == "forgotten":
        other.scan()
    started = (other if ending == "forgotten" else host).drain()
    assert later in started and again not in started


def test_a_job_whose_inputs_are_wrong_keeps_its_key_for_its_retries(simulate, project):
    cluster = simulate("")
    (host,) = cluster.hosts
    cluster.post("job.sh", {})
    host.drain()
    good, bad, last = (cluster.post("job.sh", {"key": "a"}, payload=f'{{"n": {n}}}')[0] for n in ("1", '"x"', "3"))
    project.shell("job.sh", "@queue @input n:int")
    host.scan()
    assert host.drain() == [good]
    assert [state(cluster, id) for id in (bad, last)] == ["delayed", "ready"]


@pytest.mark.parametrize(("ending", "final_state"), [("succeeded", "succeeded"), ("failed", "cancelled")])
def test_replace_cancels_retries_and_prefetched_jobs_and_lets_a_run_end(simulate, ending, final_state):
    cluster = simulate("@workers 2")
    (host,) = cluster.hosts
    cluster.post("job.sh", {})
    host.drain()
    (retried,) = cluster.post("job.sh", {"key": "a"})
    host.cycle()
    host.start(worker := host.busy_workers()[0])
    host.end(worker, "failed")
    cluster.post("job.sh", {})
    host.drain()
    running, *prefetched = cluster.post("job.sh", *[{"key": "b"}] * 3)
    assert len(host.cycle()) == 3
    host.start(worker := host.busy_workers()[0])
    latest = cluster.post("job.sh", *({"key": key, "replace": True} for key in "abb"))
    assert state(cluster, retried) == "cancelled"
    host.cycle()
    host.cycle()
    assert [state(cluster, id) for id in (running, *prefetched)] == ["running", "cancelled", "cancelled"]
    host.cycle()
    assert list(replacements.pending(cluster.db)) == []
    host.end(worker, ending)
    assert sorted(host.drain()) == latest
    assert state(cluster, running) == final_state


def test_a_higher_priority_overtakes_prefetched_jobs(simulate):
    cluster = simulate("")
    (host,) = cluster.hosts
    first, second, *rest = cluster.post("job.sh", *[{}] * 4)
    host.cycle()
    host.start(worker := host.busy_workers()[0])
    cluster.now += 500
    host.end(worker)
    assert [claim.job for claim in host.cycle()] == [second, rest[0]]
    host.start(worker)
    urgent = cluster.post("job.sh", {"priority": 1})
    host.cycle()
    host.end(worker)
    assert host.drain() == urgent + rest


def test_a_rate_counts_real_starts_and_follows_its_tag(simulate, project):
    cluster = simulate("@workers 9 @rate 4/1m")
    (host,) = cluster.hosts
    cluster.post("job.sh", *[{}] * 30)
    assert len(host.cycle()) == 4
    cluster.now += 70_000  # They were claimed, and are slow to start.
    assert host.cycle() == []
    assert len(host.drain()) == 4
    assert host.dispatcher.next_due == cluster.now + 60_000
    counts = []
    for rate, wait_s in (("4", 59), ("6", 0), ("3", 1), ("3", 59), ("5", 0)):
        project.shell("job.sh", f"@queue @workers 9 @rate {rate}/1m")
        host.scan()
        cluster.now += wait_s * 1000
        counts.append(len(host.drain()))
    assert counts == [0, 2, 1, 2, 2]


def test_a_post_in_an_open_transaction_holds_up_nothing_and_is_not_stranded(project, postgres):
    project.shell("job.sh", "@queue @workers 2")
    with Cluster(project, postgres.url) as cluster, closing(cluster.project.state.reopened().db) as application:
        (host,), cluster.db.lock_timeout_s = cluster.hosts, 0.5
        before = cluster.post("job.sh", {"key": "a"}, {"key": "b", "delay": "1h"})
        posts = [Post("null", PostOptions(key=key, replace=key == "b")) for key in "aab"]
        with application.transaction():
            late = list(stored_jobs.add(application, enqueue.new_jobs(cluster.task("job.sh"), posts, 0, None, None)))
            meanwhile = cluster.post("job.sh", {"key": "a"})
            assert host.drain() == [before[0], *meanwhile]
            cluster.post("job.sh", {"key": "a"})
            host.cycle()
            host.start(worker := host.busy_workers()[0])
        host.cycle()
        assert [claim.job for other, queue in host.queues.items() if other != worker for claim in queue] == late[2:]
        assert state(cluster, before[1]) == "cancelled"
        host.end(worker)
        assert sorted(host.drain()) == late


@pytest.mark.parametrize("has_started", [False, True])
def test_of_two_replacing_posts_that_commit_in_reverse_order_one_waits(project, postgres, has_started):
    project.shell("job.sh", "@queue")
    with Cluster(project, postgres.url) as cluster, closing(cluster.project.state.reopened().db) as application:
        (host,), posts = cluster.hosts, [Post("null", PostOptions(key="a", replace=True))]
        with application.transaction():
            [first] = stored_jobs.add(application, enqueue.new_jobs(cluster.task("job.sh"), posts, 0, None, None))
            [second] = cluster.post("job.sh", {"key": "a", "replace": True})
            if has_started:  # That run cannot see what the open transaction has written, so another must follow.
                assert host.drain() == [second]
        assert host.drain() == [first if has_started else second]
        assert state(cluster, first) == ("succeeded" if has_started else "cancelled")
