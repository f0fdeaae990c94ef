"""`client.py APP ACTION [COUNT]` posts jobs through an app in this folder, or calls its function. Prints JSON."""

import importlib
import json
import sys
import time

app = importlib.import_module(sys.argv[1])


def single(count):
    """The seconds that so many posts take, going by those after it has connected. scriptrunner does at its eleventh."""
    untimed = 11
    for number in range(untimed):
        app.post(number)
    began = time.perf_counter()
    for number in range(untimed, count):
        app.post(number)
    return (time.perf_counter() - began) * count / (count - untimed)


def bulk(count):
    began = time.perf_counter()
    app.post_many(range(count))
    return time.perf_counter() - began


def paced(count):
    """The time of each post. The gap is out of step with any polling."""
    moments = []
    for number in range(count):
        moments.append(time.time())
        app.post(number)
        time.sleep(0.0737 if number else 0.5)
    return moments


action = {"single": single, "bulk": bulk, "paced": paced}.get(sys.argv[2]) or getattr(app, sys.argv[2])
print(json.dumps(action(*map(int, sys.argv[3:]))))
