"""What only a real runner shows."""

import subprocess
from datetime import datetime, timedelta

import pytest
from django.test import override_settings
from shop import tasks
from shop.models import noted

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
