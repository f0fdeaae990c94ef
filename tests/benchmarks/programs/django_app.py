"""A Django project in one file: its settings are in $DJANGO_SETTINGS, as JSON. Run as a script, it is manage.py."""

import json
import os
import sys
import time

import django
from django.conf import settings
from django.core.management import execute_from_command_line
from stamp import stamp

if not settings.configured:
    settings.configure(**json.loads(os.environ["DJANGO_SETTINGS"]))
    django.setup()
if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


@task
def job(number):
    stamp(number)
    return number


def post(number):
    with open("ids", "a") as file:
        print(job.enqueue(number).id, file=file)


def read_results():
    """The seconds that it takes to read them all. Each must be right."""
    with open("ids") as file:
        ids = file.read().split()
    while not all(job.get_result(id).is_finished for id in ids):
        time.sleep(0.1)
    began = time.perf_counter()
    assert [job.get_result(id).return_value for id in ids] == list(range(len(ids)))
    return time.perf_counter() - began


if __name__ == "__main__":
    execute_from_command_line(sys.argv)
