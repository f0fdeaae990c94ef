"""Enqueueing inside `atomic()`, with a real runner and with the pytest fixture."""

from contextlib import suppress

import pytest
from django.db import connection, transaction
from shop import tasks
from shop.framework import exceptions
from shop.models import note, noted

import runner

pytestmark = pytest.mark.usefixtures("queue")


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
        note("kept", "")
    assert (finished(kept).return_value, noted("dropped")) == (1, [])
    with pytest.raises(exceptions.TaskResultDoesNotExist):
        dropped.refresh()
