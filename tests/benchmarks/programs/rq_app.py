"""RQ, with all that a job needs imported before the worker forks, as its manual advises."""

import os

import requests  # noqa: F401
from redis import Redis
from rq import Queue, Worker
from stamp import stamp

queue = Queue(connection=Redis(unix_socket_path=f"{os.environ['OUT']}/redis.sock"))


def post(number):
    queue.enqueue(stamp, number)


def post_many(numbers):
    for start in range(0, len(numbers), 1000):
        queue.enqueue_many([Queue.prepare_data(stamp, (number,)) for number in numbers[start : start + 1000]])


def work():
    worker = Worker([queue], connection=queue.connection)
    print("ready", flush=True)
    worker.work(logging_level="WARNING")


def working():
    return Worker.count(queue=queue)


def waiting():
    return len(queue)


def counts():
    return [queue.finished_job_registry.count, waiting()]
