import os
import sys
import time

from django.db import connection, transaction
from django.dispatch import receiver

import runner
from shop import payments
from shop.framework import signals, task
from shop.models import Event, note

charge = task(payments.charge)


@task
def echo(*args, **kwargs):
    return args, kwargs, b"bytes"


@task(queue_name="mail", priority=5)
def record(subject, text):
    note(subject, text)


@task
def reindex(customer, version):
    note(customer, f"index {version}")


@task
async def count(subject):
    return await Event.objects.filter(subject=subject).acount()


@task(takes_context=True)
def describe(context, failures=0):
    if context.attempt <= failures:
        raise KeyError(context.attempt)
    result = context.task_result
    return [context.attempt, result.status, result.task.priority, result.kwargs, len(result.errors)], result.id


@task
def fail_once():
    raise ValueError("first line\nsecond line")


@task
def misbehave(how):
    if how == "give up":
        raise runner.Fail("no use")
    if how == "transaction":
        transaction.set_autocommit(False)
        note("uncommitted", "")
    return {"set": {1}, "large": "x" * 1_000_001}.get(how)


@task
def is_connected():
    return connection.connection is not None


@task
def end(how):
    if how == "exit":
        sys.exit(0)
    if how == "crash":
        print("libcrash.so: this is no exception", file=sys.stderr, flush=True)
        os._exit(3)
    time.sleep(60)


@task
def oversleep():
    time.sleep(60)


@task
def fan_out(subject):
    return record.enqueue(subject, "from a task").id


def undeclared():
    note("undeclared", "ran")


@receiver([signals.task_enqueued, signals.task_started, signals.task_finished])
def log_signal(signal, sender, task_result, **kwargs):
    if task_result.task.name == "describe":
        note(task_result.id, f"{task_result.status} {task_result.attempts}")
    if task_result.args == ["faulty receiver"] and signal is signals.task_finished:
        raise RuntimeError("in a receiver")
