"""What only a real runner shows."""

import subprocess
from contextlib import suppress
from datetime import datetime, timedelta

import pytest
from django.db import connection, transaction
from django.test import override_settings
from shop import tasks
from shop.framework import exceptions
from shop.models import note, noted

import runner

pytestmark = pytest.mark.usefixtures("queue")


def test_one_order_for_each_customer_at_a_time(finished):
    results = [tasks.charge.enqueue(customer, order=order) for customer in ("bea", "cal") for order in range(3)]
    assert {finished(result).status for result in results} == {"SUCCESSFUL"}
    assert noted("bea") == noted("cal") == [f"{edge} {order}" for order in range(3) for edge in ("begin", "end")]


def test_runs_that_end_without_an_exception(finished):
    slow, crash, exit = tasks.oversleep.enqueue(), tasks.end.enqueue("crash"), tasks.end.enqueue("exit")
    for result, kind in ((slow, TimeoutError), (crash, ChildProcessError), (exit, RuntimeError)):
        assert (finished(result).status, result.errors[-1].exception_class) == ("FAILED", kind)


def test_a_running_job_and_one_that_is_stopped(finished):
    result = tasks.end.enqueue("never")
    while result.status == "READY":
        result.refresh()
    assert (result.status, result.attempts, result.finished_at) == ("RUNNING", 1, None)
    subprocess.run(["scriptrunner", "stop", "once"], check=True)
    assert (finished(result).status, len(result.errors)) == ("FAILED", 1)


def test_without_time_zones(finished):
    with override_settings(USE_TZ=False):
        result = finished(tasks.echo.using(run_after=datetime.now()).enqueue())
        assert result.status == "SUCCESSFUL"
        assert abs(datetime.now() - result.finished_at) + abs(result.started_at - result.enqueued_at) < timedelta(0, 60)


def test_on_commit():
    results = []
    for is_kept in (False, True):
        with transaction.atomic():
            note("on commit", "")
            transaction.on_commit(lambda: results.append(tasks.count.enqueue("on commit")))
            transaction.set_rollback(not is_kept)
    (result,) = results
    assert runner.job(result.id.partition("-")[0]).wait(60).result == 1


@pytest.mark.skipif(connection.vendor != "postgresql", reason="the option needs PostgreSQL")
def test_a_job_is_part_of_the_transaction(finished):
    with suppress(KeyError), transaction.atomic():
        dropped = tasks.record.enqueue("dropped", "")
        raise KeyError
    with transaction.atomic():
        kept = tasks.count.enqueue("kept")
        assert runner.post("django_worker", {"function": "shop.tasks.echo"}).wait(60).state == "succeeded"
        note("kept", "")
    assert (finished(kept).return_value, noted("dropped")) == (1, [])
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        dropped.refresh()
