"""The TASK_* variables that tell a run about itself, and the worker's counters behind them."""

import json

from runner.model.run import Claim, Worker
from runner.model.task import Task, TaskSpec
from runner.model.text import iso
from runner.schedule.zones import parse_zone


def worker_id(task: int, scope: str, number: int) -> str:
    """It stays the same when the task is renamed, and is safe in a file name."""
    return f"task{task}-worker{number}" + (f"-{scope}" if scope else "")


def run_variables(task: Task, claim: Claim, worker: Worker, cursor: str | None = None) -> dict[str, str]:
    due = claim.scheduled_for
    return {
        "TASK_ID": worker_id(task.id, claim.scope, claim.worker),
        "TASK_NAME": task.spec.name,
        "TASK_RUN_ID": str(claim.run),
        "TASK_JOB_ID": str(claim.job),
        "TASK_PIPELINE_ID": str(claim.pipeline),
        "TASK_INPUTS": " ".join(f"{declared.name}:{declared.type}" for declared in task.spec.inputs),
        **({"TASK_TRIGGER": claim.kind} if task.spec.source.call else {}),  # For sdk/call.py.
        **attempt_variables(task.spec, claim, cursor),
        "TASK_SCHEDULED_FOR": "" if due is None else iso(due, parse_zone(task.spec.timing.timezone)),
        "TASK_TIME_SLICE": str(task.spec.time_slice),
        "TASK_ITERATIONS": str(worker.iterations),
        "TASK_ERRORS": str(worker.errors),
        "TASK_CONSECUTIVE_ERRORS": str(worker.consecutive_errors),
        "TASK_LAST_EXECUTION_TIME": "" if worker.last_duration is None else str(worker.last_duration),
        "TASK_LAST_EXECUTION_DATE": "" if worker.last_started_at is None else iso(worker.last_started_at),
        "TASK_LAST_ERROR": worker.last_error,
        "TASK_LAST_ERROR_JSON": worker.last_error_json,
    }


def attempt_variables(spec: TaskSpec, claim: Claim, cursor: str | None) -> dict[str, str]:
    """Those that differ between the jobs of one lane only if some have run before."""
    is_last = "false" if claim.has_retry_left(spec) else "true"
    return {"TASK_ATTEMPT": str(claim.attempt), "TASK_LAST_ATTEMPT": is_last, "TASK_CURSOR": cursor or ""}


def after_success(worker: Worker, started_at: int, duration: int) -> Worker:
    iterations, errors = worker.iterations + 1, worker.errors
    return Worker(iterations, errors, 0, duration, started_at, worker.last_error, worker.last_error_json)


def after_failure(
    worker: Worker, message: str, exit_code: int | None, signal: int | None, at: int, run: int, stderr_tail: str
) -> Worker:
    details = {"exit_code": exit_code, "signal": signal, "at": iso(at), "run_id": run, "stderr_tail": stderr_tail}
    return worker._replace(
        errors=worker.errors + 1,
        consecutive_errors=worker.consecutive_errors + 1,
        last_error=message,
        last_error_json=json.dumps({"message": message, **details}),
    )
