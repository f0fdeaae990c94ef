"""A backend for Django's tasks framework. `Backend` posts each enqueued call as a job, and `Worker` runs it."""

from runner.django.backend import Backend
from runner.django.worker import Worker

__all__ = ["Backend", "Worker"]
