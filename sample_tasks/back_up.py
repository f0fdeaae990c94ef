"""Copy the database safely, even while it is being written.

@task "Back up the database"
@schedule */15 * * * * *
@timeout 1m
"""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

scratch = Path(os.environ["SCRATCH"])
backup = scratch / "temp" / time.strftime("shop-%Y%m%d-%H%M%S.db")
with closing(sqlite3.connect(scratch / "shop.db")) as shop, closing(sqlite3.connect(backup)) as copy:
    shop.backup(copy)
print(f"wrote {backup.name}, {backup.stat().st_size:,} bytes")
