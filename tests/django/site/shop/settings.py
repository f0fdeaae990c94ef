import json
import os
from pathlib import Path

import django

BASE_DIR = Path(__file__).parent.parent
SECRET_KEY = "only-for-tests"
TIME_ZONE = "Asia/Tokyo"
INSTALLED_APPS = ["shop", "runner.django"] + (["django_tasks"] if django.VERSION < (6, 0) else [])
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": BASE_DIR / "shop.db", "TEST": {"NAME": BASE_DIR / "test.db"}}
DATABASES = {"default": json.loads(os.environ.get("SHOP_DATABASE", "null")) or SQLITE}

TASKS = {
    "default": {
        "BACKEND": "runner.django.Backend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {
            "tasks": BASE_DIR / "tasks",
            "connection": "default" if "SHOP_DATABASE" in os.environ else None,
            "functions": {
                "shop.payments.charge": {"key": "customer-{customer}", "fail_on": ["shop.payments.CardDeclined"]},
                "shop.tasks.reindex": {"key": "customer-{customer}", "replace": True},
                "shop.tasks.fail_once": {"retry": False},
                "shop.tasks.end": {"worker": "once"},
                "shop.tasks.oversleep": {"worker": "impatient"},
            },
        },
    },
    "immediate": {"BACKEND": "shop.framework.ImmediateBackend", "QUEUES": []},
}
