"""Posts to scriptrunner."""

import runner


def post(number):
    runner.post("job", number)


def post_many(numbers):
    runner.post_many("job", numbers)
