"""Under `manage.py test`."""

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.test import TransactionTestCase
from shop import tasks
from shop.models import noted

import runner
from runner.testing import Sandbox


class Queue(TransactionTestCase):
    def test_a_sandbox_runs_the_task(self):
        with Sandbox():
            tasks.record.enqueue("sandbox", "ran")
        self.assertEqual(noted("sandbox"), ["ran"])

    def test_the_real_queue_is_out_of_reach(self):
        with self.assertRaisesRegex(runner.PostError, "real queue"):
            runner.post("django_worker")
        backend = {"BACKEND": "runner.django.Backend", "OPTIONS": {"state": settings.BASE_DIR / "state"}}
        with self.settings(TASKS={"default": backend}), self.assertRaisesRegex(ImproperlyConfigured, "real queue"):
            tasks.echo.enqueue()
