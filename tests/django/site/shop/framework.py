"""A real project imports from one of these alone."""

import django

if django.VERSION >= (6, 0):
    from django.tasks import default_task_backend, exceptions, signals, task
    from django.tasks.backends.immediate import ImmediateBackend
    from django.tasks.exceptions import InvalidTask
else:
    from django_tasks import default_task_backend, exceptions, signals, task
    from django_tasks.backends.immediate import ImmediateBackend
    from django_tasks.exceptions import InvalidTaskError as InvalidTask

__all__ = ["ImmediateBackend", "InvalidTask", "default_task_backend", "exceptions", "signals", "task"]
