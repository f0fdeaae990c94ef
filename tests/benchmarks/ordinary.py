"""Scripts as people write them: a few standard modules, a few packages, and often some set-up code before them.

The packages are those that 135 public scheduled scripts imported most often, in about the same proportions. As in
those, one script in four runs code before its last import.
"""

from functools import partial

from tests.benchmarks import lateness, loops
from tests.benchmarks.report import Row
from tests.benchmarks.trials import CORES, OURS, stamping

TITLE = "Ordinary scripts"
SETTINGS = 'import os\n\nURL = os.environ.get("SHOP_URL", "")\n'
DOTENV = "from dotenv import load_dotenv\nload_dotenv()\n"
LOGGING = "import logging\nlogging.basicConfig(level=logging.INFO)\n"
PATH = "import sys\nfrom pathlib import Path\nsys.path.insert(0, str(Path(__file__).resolve().parent.parent))\n"
OPENINGS = [
    "import json\nimport requests",
    "import datetime, smtplib\nimport requests\nfrom bs4 import BeautifulSoup",
    f"{DOTENV}import requests",
    "import argparse, csv\nimport pandas as pd\nimport requests",
    f"{LOGGING}import boto3",
    "import logging\nfrom sqlalchemy import create_engine\nfrom sqlalchemy.orm import Session",
    "import settings\nimport requests\nimport yaml",
    "from django.core.management.base import BaseCommand\nfrom django.utils import timezone",
    "import re\nimport feedparser\nimport requests",
    f"{DOTENV}import anthropic",
    "import pymongo\nimport pytz",
    "import sqlite3\nimport numpy as np\nimport pandas as pd",
    f"{PATH}import httpx\nimport structlog",
    "import shutil, subprocess\nimport psutil\nimport requests",
    "from email.message import EmailMessage\nfrom dateutil import parser\nimport requests",
    "import hashlib\nimport psycopg\nfrom dotenv import load_dotenv",
    "from flask import Flask\nimport sqlalchemy",
    "import urllib.parse\nimport requests\nimport bs4",
    "import gzip, tarfile\nimport boto3\nimport botocore.exceptions",
    "import pathlib\nimport requests\nimport dotenv",
]
LOOPS = {
    "`load_dotenv()`, then requests and bs4": f"{DOTENV}import requests, bs4",
    "`import settings`, then boto3": "import settings\nimport boto3",
    "pymongo, which cannot be shared": "import pymongo",
}


def script(opening, key):
    return f"{opening}\nimport os, time\n" + "\n".join(stamping(key)) + "\n"


def due_together(plan):
    scripts = {f"s{n}.py": script(text, f'"s{n}.py"') for n, text in enumerate(OPENINGS[: plan.size(20, 3)])}

    def trial(kind, scripts):
        return lateness.late(kind, scripts, files={"settings.py": SETTINGS}, seconds_each=1.4)

    figures = lateness.contest(plan, scripts, [CORES, 4 * CORES], trial)
    yield Row(TITLE, f"{len(scripts)} due together: the last starts after", "ms", figures, ratio=20)


def looping(plan):
    seconds, files = plan.size(3, 0.5), {"settings.py": SETTINGS}
    for name, opening in LOOPS.items():
        text = script(opening, loops.KEY)
        entrants = {OURS: loops.ours, "subprocess.run": loops.bare}
        figures = plan.alternate({key: partial(way, seconds, text, files) for key, way in entrants.items()})
        yield Row(TITLE, f"A loop: {name}", "runs/s", figures, ratio=1 if "cannot" in name else 10)


CASES = {"ordinary": due_together, "ordinary-loops": looping}
