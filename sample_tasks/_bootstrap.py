"""Runs before every task here. It gives them a private scratch folder, with a small shop's database in it."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

scratch = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "scriptrunner-samples")
scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
(scratch / "temp").mkdir(exist_ok=True)
os.environ["SCRATCH"] = str(scratch)

with closing(sqlite3.connect(scratch / "shop.db")) as shop, shop:
    shop.execute("CREATE TABLE IF NOT EXISTS customers (id INTEGER PRIMARY KEY, balance INTEGER)")
    if not shop.execute("SELECT 1 FROM customers").fetchall():
        shop.executemany("INSERT OR IGNORE INTO customers VALUES (?, ?)", [(n, n * 37 % 500) for n in range(1, 21)])


def provide():
    """Class tasks get these in their annotated attributes."""
    return {"scratch": scratch, "shop": sqlite3.connect(scratch / "shop.db")}
