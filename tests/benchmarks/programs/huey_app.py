"""huey on SQLite. It has no bulk post: `map` commits each job.

Without `fsync`, huey leaves syncing to SQLite, whose usual default is the same: `synchronous = FULL`.
"""

import os
import time

from huey import SqliteHuey
from stamp import priority_of, stamp

huey = SqliteHuey(filename=f"{os.environ['OUT']}/huey.db", fsync=True)
post = huey.task()(stamp)
post_many = post.map
waiting = huey.pending_count


@huey.task()
def sleep_and_tell_time(seconds):
    time.sleep(seconds)
    return time.time()


@huey.task()
def with_result(number):
    stamp(number)
    return number


def post_ranked(count, _keys):
    for number in range(count):
        with_result(number, priority=priority_of(number))
