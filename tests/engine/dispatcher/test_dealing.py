"""How the jobs of a few keys are divided among workers."""

from runner.engine.dispatcher.dealing import Batch, deal_by_key
from runner.model.job import Queued, rank
from runner.model.run import Claim


def busy(run):
    return Batch([], 10, [Claim(*[None] * len(Claim._fields))._replace(run=run)])


def dealt(holders, batches):
    """Each key has one job, and is held by that run. Gives each batch's keys."""
    jobs = [Queued(rank(0, 0, id), id, key, None, holder) for id, (key, holder) in enumerate(holders.items(), 1)]
    return ["".join(job.key for job in hand) for hand in deal_by_key(jobs, batches, 100, None)]


def test_a_worker_gets_no_more_for_the_keys_beyond_its_share():
    holders = dict.fromkeys("abcd", 7)
    assert dealt(holders, [busy(7)]) == ["abcd"]
    assert dealt(holders, [busy(7), Batch([], 10)]) == ["ab", ""]


def test_free_keys_go_to_the_workers_that_have_the_fewest():
    assert dealt({"c": None, "d": None, "a": 7, "b": 7}, [busy(7), Batch([], 10)]) == ["ab", "cd"]
    assert dealt(dict.fromkeys("abcd"), [Batch([], 10), Batch([], 10)]) == ["ac", "bd"]
