"""Which steps start, wait or are skipped, and with what payload."""

import json
import random

import pytest

from runner.engine.pipelines.payloads import payload_for
from runner.engine.pipelines.steps import NewStep, decide
from runner.model.pipeline import RERUN, Ending, Graph, Member
from tests.engine.records import spec


def graph(**tasks):
    """Each task with its tags, whose names are given in one string."""
    specs = []
    for name, tags in tasks.items():
        fields = {tag: tuple(value.split()) if tag != "queue" else value for tag, value in tags.items()}
        specs.append(spec("manual", **fields)._replace(name=name))
    return Graph(specs)


class Simulation:
    """One pipeline, whose jobs the test ends one by one."""

    def __init__(self, graph, first, inputs=None):
        self.graph, self.inputs, self.jobs, self.payloads, self.started = graph, inputs, {}, {}, []
        self.add(first, None, "manual")

    def add(self, task, parent, kind="posted", state="ready", error=None):
        id = max(self.jobs, default=0) + 1
        self.jobs[id] = Member(task, parent, state, id, kind, error=error)
        self.started += [task] * (state == "ready")

    def unfinished(self):
        return [job for job in self.jobs.values() if job.state == "ready"]

    def end(self, task, status="succeeded", **result):
        job = next(job for job in self.unfinished() if job.task == task)
        self.jobs[job.job] = job._replace(state=status, result=json.dumps(result))
        return self.advance(Ending(1, task, job.job, status, ""))

    def rerun(self, task):
        job = next(job for job in self.jobs.values() if job.task == task and job.state == "failed")
        self.add(task, job.parent_task, "manual")
        del self.jobs[job.job]
        return self.advance(Ending(1, task, 0, RERUN, ""))

    def advance(self, *endings):
        members = list(self.jobs.values())
        decisions = decide(self.graph, members, endings)
        for step in decisions.new:
            self.payloads[step.task] = json.loads(payload_for(step, self.graph, members, self.inputs) or "null")
            state = "skipped" if step.skipped_because else "ready"
            self.add(step.task, step.trigger and step.trigger.task, "after", state, step.skipped_because)
        for id in decisions.replaced:
            del self.jobs[id]
        self.waiting = decisions.waiting
        return {step.task: step.skipped_because or "starts" for step in decisions.new}


BACKUP = graph(
    dump={},
    zip={"after": "dump"},
    a={"after": "zip"},
    b={"after": "zip"},
    verify={"needs": "a b"},
    clean={"finally_": "dump"},
    alarm={"after_failure": "b"},
)


def test_a_failure_skips_what_needs_it_and_a_rerun_carries_on():
    pipeline = Simulation(BACKUP, "dump")
    assert pipeline.end("dump") == {"zip": "starts"}
    assert pipeline.end("zip") == {"a": "starts", "b": "starts"}
    assert pipeline.end("b", "failed") == {"alarm": "starts"}
    assert pipeline.waiting["verify"] == ["a"]
    assert pipeline.end("a") == {"verify": "b failed"}
    assert pipeline.end("alarm") == {"clean": "starts"}
    assert pipeline.end("clean") == pipeline.rerun("b") == {}
    assert pipeline.end("b") == {"verify": "starts"}
    assert pipeline.end("verify") == {"clean": "starts"}


def test_each_skipped_step_names_the_first_failure():
    steps = Simulation(BACKUP, "dump").end("dump", "failed")
    assert steps == dict.fromkeys(("zip", "a", "b", "verify"), "dump failed") | {"clean": "starts"}


def test_a_step_that_is_run_by_hand_does_not_make_up_for_the_others():
    assert Simulation(BACKUP, "a").end("a") == {"verify": "b never ran"}


def test_either_of_two_tasks_is_enough_for_after():
    pipeline = Simulation(graph(s={}, a={"after": "s"}, b={"after": "s"}, c={"after": "a b"}), "s")
    pipeline.end("s")
    assert (pipeline.end("a", "failed"), pipeline.end("b")) == ({}, {"c": "starts"})


def test_a_join_waits_for_the_task_that_posts_to_the_one_it_names():
    pipeline = Simulation(graph(split={}, work={"queue": ""}, join={"needs": "work"}), "split")
    pipeline.add("work", "split")
    assert (pipeline.end("work"), pipeline.end("split")) == ({}, {"join": "starts"})


def test_a_queue_with_no_jobs_is_done_once_no_posted_job_could_post_to_it():
    pipeline = Simulation(
        graph(split={}, middle={"queue": ""}, work={"queue": ""}, join={"needs": "split work"}), "split"
    )
    pipeline.add("middle", "split")
    assert (pipeline.end("split"), pipeline.end("middle")) == ({}, {"join": "starts"})


def test_clean_ups_wait_for_posted_jobs_but_not_for_each_other_and_do_not_repeat_for_their_own_posts():
    pipeline = Simulation(graph(a={}, mail={"queue": ""}, one={"finally_": "a"}, two={"finally_": "a"}), "a")
    pipeline.add("mail", "a")
    assert (pipeline.end("a"), pipeline.end("mail")) == ({}, {"one": "starts", "two": "starts"})
    pipeline.add("mail", "one")
    assert pipeline.end("one") == pipeline.end("mail") == {}


@pytest.mark.parametrize(("order", "winner"), [("a b", "b"), ("b a", "a")])
def test_the_nearest_result_wins_and_then_the_later_in_the_tag(order, winner):
    tasks = graph(s={}, a={"after": "s"}, b={"after": "s"}, other={"after": "s"}, join={"needs": order})
    pipeline = Simulation(tasks, "s", inputs='{"given": 1, "from": "inputs"}')
    pipeline.end("s", **{"from": "s", "far": True})
    for task in ("other", "a", "b"):
        pipeline.end(task, **{"from": task, task: True})
    assert pipeline.payloads["a"] == {"given": 1, "from": "s", "far": True}
    assert pipeline.payloads["join"] == {"given": 1, "from": winner, "far": True, "a": True, "b": True}


def test_a_task_with_several_jobs_passes_on_no_result_but_its_poster_does():
    tasks = graph(split={}, work={"queue": ""}, join={"needs": "work"})
    members = [
        Member("split", None, "succeeded", 1, "manual", result='{"folder": "x"}'),
        Member("work", "split", "succeeded", 3, "posted", is_one_of_several=True, result='{"n": 2}'),
    ]
    assert payload_for(NewStep("join"), tasks, members, None) == '{"folder": "x"}'


@pytest.mark.parametrize("seed", range(200))
def test_in_any_graph_and_order_each_join_starts_once_after_all_it_needs_and_reruns_finish_it(seed):
    rng = random.Random(seed)
    needs = {"t0": []}
    for number in range(1, rng.randint(2, 9)):
        needs[f"t{number}"] = rng.sample(list(needs), rng.randint(1, min(3, number)))
    tags = {name: {"after" if len(named) == 1 else "needs": " ".join(named)} for name, named in needs.items()}
    pipeline = Simulation(graph(**tags, clean={"finally_": "t0"}), "t0")
    succeeded, failed, rounds = [], [], 0
    while pipeline.unfinished():
        while jobs := pipeline.unfinished():
            task = rng.choice(jobs).task
            if task == "clean":
                assert len(jobs) == 1 and {job.task for job in pipeline.jobs.values()} == {*needs, "clean"}
            assert set(needs.get(task, ())) <= set(succeeded)
            fails = task != "clean" and rng.random() < 0.3
            (failed if fails else succeeded).append(task)
            pipeline.end(task, "failed" if fails else "succeeded")
            assert pipeline.advance() == {}, "asking again changes nothing"
        rounds += 1
        if failed:
            pipeline.rerun(failed.pop())
    assert sorted(succeeded) == sorted([*needs, *["clean"] * rounds])
