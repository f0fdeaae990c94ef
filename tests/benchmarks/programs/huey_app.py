"""huey on SQLite. It has no bulk post: `map` commits each job."""

import os

from huey import SqliteHuey
from stamp import stamp

huey = SqliteHuey(filename=f"{os.environ['OUT']}/huey.db")
post = huey.task()(stamp)
post_many = post.map
waiting = huey.pending_count
