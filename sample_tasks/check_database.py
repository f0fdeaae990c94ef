"""A loop that backs off: each failure in a row doubles its wait, up to a minute.

To see that, rename the `customers` table's `balance` column.

@task "Check the database"
@sleepAfter 5s
@sleepAfterError 1s
@forceStop true
@stopWait 1s
"""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

failures = int(os.environ.get("TASK_CONSECUTIVE_ERRORS") or 0)
if failures:
    wait = min(2**failures, 60)
    print(f"waiting {wait}s after: {os.environ['TASK_LAST_ERROR']}")
    time.sleep(wait)

with closing(sqlite3.connect(Path(os.environ["SCRATCH"], "shop.db"))) as shop:
    customers, owed = shop.execute("SELECT count(*), sum(balance) FROM customers").fetchone()
print(f"{customers} customers owe {owed} in all")
