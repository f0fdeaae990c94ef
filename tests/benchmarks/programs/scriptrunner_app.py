"""Posts to scriptrunner."""

from stamp import priority_of

import runner


def post(number):
    runner.post("job", number)


def post_many(numbers):
    runner.post_many("job", numbers)


def post_ranked(count, keys):
    runner.post_many("job", range(count), key=lambda number: str(number % keys), priority=priority_of)
