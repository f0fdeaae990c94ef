"""What holds both with a real runner and with the pytest fixture."""

from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.utils import timezone
from shop import payments, reports, tasks
from shop.framework import InvalidTask, default_task_backend, exceptions, task
from shop.models import note, noted

import runner

pytestmark = pytest.mark.usefixtures("queue")


def outcome(result):
    returned = result.return_value if result.status == "SUCCESSFUL" else None
    return result.status, returned, [error.exception_class for error in result.errors], result.attempts


@pytest.mark.parametrize(
    ("declared", "args", "kwargs"),
    [
        (tasks.echo, [(1, 2.5), None, "ü\0"], {"token": {"a": [True]}, "context": 1}),
        (tasks.record, ["same", "text"], {}),
        (tasks.record, ["too few arguments"], {}),
        (tasks.count, ["nothing"], {}),
        (reports.total, [1, 2], {}),
        (tasks.charge, ["ann", 1], {"card": "expired"}),
        (tasks.fail_once, [], {}),
        (tasks.misbehave, ["set"], {}),
        (tasks.misbehave, ["give up"], {}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_it_ends_as_under_djangos_own_backend(finished, declared, args, kwargs):
    theirs = declared.using(backend="immediate").enqueue(*args, **kwargs)
    ours = declared.enqueue(*args, **kwargs)
    assert (ours.status, ours.started_at, ours.attempts, len(ours.id) < 64) == ("READY", None, 0, True)
    assert outcome(finished(ours)) == outcome(theirs)
    read = declared.get_result(ours.id)
    assert (read.task, read.args, read.kwargs, read.enqueued_at) == (declared, theirs.args, kwargs, ours.enqueued_at)
    assert read.enqueued_at - timedelta(seconds=1) < read.started_at == read.last_attempted_at <= read.finished_at
    for mine, other in zip(read.errors, theirs.errors, strict=True):
        assert "Traceback (most recent call last)" in mine.traceback
        assert mine.traceback.splitlines()[-1] == other.traceback.splitlines()[-1]


def test_context_and_signals(finished):
    theirs = tasks.describe.using(backend="immediate", priority=-3).enqueue(failures=0)
    ours = finished(tasks.describe.using(priority=-3).enqueue(failures=0))
    assert ours.return_value == [theirs.return_value[0], ours.id]
    assert sorted(noted(ours.id)) == sorted(noted(theirs.id)) == ["READY 0", "RUNNING 1", "SUCCESSFUL 1"]


def test_each_attempt_is_counted_and_only_the_last_finishes(finished):
    result = finished(tasks.describe.enqueue(failures=1))
    assert outcome(result) == ("SUCCESSFUL", [[2, "RUNNING", 0, {"failures": 1}, 1], result.id], [KeyError], 2)
    assert sorted(noted(result.id)) == ["READY 0", "RUNNING 1", "RUNNING 2", "SUCCESSFUL 2"]
    result = finished(tasks.describe.enqueue(failures=9))
    assert outcome(result) == ("FAILED", None, [KeyError] * 4, 4)
    assert [text for text in noted(result.id) if "FAILED" in text] == ["FAILED 4"]


def test_work_that_is_done_is_not_repeated(finished):
    assert outcome(finished(tasks.misbehave.enqueue("large"))) == ("FAILED", None, [ValueError], 1)
    assert outcome(finished(tasks.misbehave.enqueue("faulty receiver"))) == ("SUCCESSFUL", None, [], 1)


def test_async_callers(finished):
    note("async", "")
    result = finished(async_to_sync(tasks.count.aenqueue)("async"))
    async_to_sync(result.arefresh)()
    assert async_to_sync(tasks.count.aget_result)(result.id).return_value == result.return_value == 1


def test_a_task_enqueues_another(finished):
    finished(default_task_backend.get_result(finished(tasks.fan_out.enqueue("fan")).return_value))
    assert noted("fan") == ["from a task"]


def test_connections_do_not_outlast_a_job(finished):
    for _ in range(2):
        finished(tasks.misbehave.enqueue("transaction"))
        assert finished(tasks.is_connected.enqueue()).return_value is False
    assert noted("uncommitted") == []


def test_run_after_queue_priority_and_replace(finished):
    later = timezone.now() + timedelta(hours=1)
    changed = tasks.reindex.using(run_after=later, queue_name="mail", priority=7)
    charge = tasks.charge.using(run_after=later).enqueue("dan", 1)
    first, other, second = (changed.enqueue(*args) for args in (("dan", 1), ("eve", 1), ("dan", 2)))
    job = runner.job(second.id.partition("-")[0]).snapshot()
    assert (job.state, job.queue, job.priority) == ("delayed", "mail", 7)
    assert abs(job.run_at - later) < timedelta(seconds=1)
    read = [default_task_backend.get_result(result.id) for result in (charge, finished(first), other, second)]
    assert [result.status for result in read] == ["READY", "FAILED", "READY", "READY"]
    assert (read[1].errors[0].exception_class.__name__, read[3].task) == ("CancelledError", changed)


def test_a_result_is_found_only_by_its_whole_id():
    result = tasks.echo.enqueue()
    number, _, token = result.id.partition("-")
    by_hand = runner.post("django_worker", {"function": "shop.tasks.echo"}).id
    for wrong in (
        number,
        f"{number}-",
        f"{number}-{'0' * 32}",
        f"{number}-é",
        f"99999-{token}",
        f"{by_hand}-",
        "",
        None,
    ):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            default_task_backend.get_result(wrong)
    with pytest.raises(exceptions.TaskResultMismatch):
        tasks.record.get_result(result.id)


def test_a_payload_names_only_declared_tasks():
    assert runner.post("django_worker", {"function": "shop.reports.total", "args": [2, 3]}).wait(60).result == 5
    for path in ("shop.tasks.undeclared", "scripts.wipe.main"):
        assert "is not declared as a task" in runner.post("once", {"function": path}).wait(60).error
    job = runner.post("django_worker", {"function": "shop.tasks.echo", "user": 7}).wait(60)
    assert (job.state, job.attempt, "unknown key 'user'" in job.error) == ("failed", 1, True)
    assert noted("undeclared") == []


def test_what_no_worker_could_run_is_refused_at_once():
    for unreachable in (reports.unrecognisable, task(tasks.undeclared)):
        with pytest.raises(InvalidTask, match="is not declared as a task where a worker can find it"):
            unreachable.enqueue()
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.echo.enqueue(payments.CardDeclined())
    with pytest.raises(InvalidTask, match="Queue 'other' is not valid"):
        tasks.echo.using(queue_name="other")
