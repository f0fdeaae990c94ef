"""Posts jobs and waits for them: `waiter.py SYSTEM COUNT THREADS`. Prints the medians, in milliseconds, as JSON."""

import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

system, count, threads = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
if system == "scriptrunner":
    import runner

    def post(seconds):
        job = runner.post("job", seconds)
        return lambda: job.wait(60).result
else:
    import huey_app

    def post(seconds):
        job = huey_app.sleep_and_tell_time(seconds)
        polling = {"backoff": 1, "max_delay": 0.001} if system == "huey-eager" else {}
        return lambda: job.get(blocking=True, timeout=60, **polling)


def delay(wait):
    ended_at = wait()
    return (time.time() - ended_at) * 1000


def round_trip():
    time.sleep(random.uniform(0.01, 0.03))  # So that it keeps step with nothing that polls.
    began = time.time()
    post(0)()
    return (time.time() - began) * 1000


random.seed(1)
post(0)()  # The worker starts.
if threads == 1:
    figures = {
        "delay": median(delay(post(random.uniform(0.01, 0.06))) for _ in range(count)),
        "round_trip": median(round_trip() for _ in range(count)),
    }
else:
    with ThreadPoolExecutor(threads) as pool:
        figures = {"delay": median(pool.map(delay, (post(0.01) for _ in range(count))))}
print(json.dumps(figures))
