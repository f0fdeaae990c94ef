"""Walk the customers table and post one job a row. Kill it halfway, and its retry carries on from the cursor.

@task "Queue the statements"
@schedule every 1m
@retries 3
@retryDelay 1s
"""

import sqlite3
import time
from datetime import datetime

import runner


class FanOut(runner.CursorTask):
    shop: sqlite3.Connection

    def run_batch(self, cursor):
        period = f"{self.context.scheduled_for or datetime.now():%Y%m%d-%H%M}"
        rows = self.shop.execute("SELECT id FROM customers WHERE id > ? ORDER BY id LIMIT 5", [cursor or 0]).fetchall()
        if not rows:
            return None
        for (customer,) in rows:
            # A batch that was cut short is done again. The name keeps its jobs from being queued twice.
            runner.post("statements/write.py", {"customer": customer, "period": period}, name=f"{period}-{customer}")
        last = rows[-1][0]
        print(f"queued up to customer {last}")
        self.context.progress(self.shop.execute("SELECT 100 * avg(id <= ?) FROM customers", [last]).fetchall()[0][0])
        time.sleep(0.5)  # Slow enough to watch, and to kill.
        return last
