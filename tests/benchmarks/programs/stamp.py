"""A peer's job: the same work as scriptrunner's scripts do."""

import os
import time


def stamp(number):
    began = time.time()
    with open(os.environ["OUT"] + "/stamps", "a") as file:
        print(number, began, file=file)
    print("done")


def priority_of(number):
    """One of three, in an order that has nothing to do with the job's key."""
    return number * number // 7 % 3
