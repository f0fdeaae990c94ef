"""APScheduler running scripts: a cron trigger each, in its memory store, on a thread pool, with no misfire dropped.

A job is `subprocess.run` with both streams captured. APScheduler keeps no history, so each job appends its result to a
file, with no sync: the cheapest history there is.
"""

import json
import os
import signal
import subprocess
import sys
import time

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger


def run(command):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    with open(f"{os.environ['OUT']}/history", "a") as history:
        history.write(json.dumps([command[-1], done.returncode, done.stdout, done.stderr]) + "\n")


with open(sys.argv[1]) as file:
    jobs = json.load(file)
scheduler = BackgroundScheduler(
    executors={"default": ThreadPoolExecutor(jobs["pool"])}, job_defaults={"misfire_grace_time": None}, timezone="UTC"
)
due = jobs["due"] and time.gmtime(jobs["due"])
for command in jobs["commands"]:
    trigger = due and CronTrigger(hour=due.tm_hour, minute=due.tm_min, second=due.tm_sec, timezone="UTC")
    scheduler.add_job(run, trigger, [command])
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
try:
    scheduler.start()
    print(f"ready with {len(scheduler.get_jobs())} jobs", flush=True)
    signal.pause()
finally:
    scheduler.shutdown()
