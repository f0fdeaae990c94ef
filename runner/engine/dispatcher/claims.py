"""Turns the jobs that were chosen for a worker into claims, and into what the launcher is told."""

import json
from typing import NamedTuple

from runner.engine.command.run_env import follower_variables, run_variables
from runner.launcher.protocol import Program, Start
from runner.model.job import Job, Kind
from runner.model.run import Claim, Worker
from runner.model.task import Task


class Order(NamedTuple):
    task: Task
    program: Program | str  # Or why it cannot start.
    worker: int
    jobs: list[Job]  # A chain: each starts when the one before has succeeded.
    behind: tuple[int, ...] = ()  # The runs on that worker that it follows in the same way.


def starts(order: Order, program: Program, claims: list[Claim], worker: Worker, not_before: int) -> list[Start]:
    first, job = claims[0], order.jobs[0]
    variables = run_variables(order.task, first, worker, job.cursor)
    if job.kind == Kind.EVENT:
        return [Start(first.run, program, first.worker, variables | json.loads(job.payload or "{}"))]
    made, leader = [], order.behind[-1] if order.behind else 0
    for place, (claim, job) in enumerate(zip(claims, order.jobs, strict=True), len(order.behind)):
        own = follower_variables(variables, claim, place, job.cursor) if leader else variables
        made.append(Start(claim.run, program, claim.worker, own, job.payload, not_before, leader))
        leader = claim.run
    return made
