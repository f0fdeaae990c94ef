"""Write one customer's statement, for each job that fan_out.py posts.

@task "Write a statement"
@queue statements
@workers 2
"""

import sqlite3
from pathlib import Path

import runner


class WriteStatement(runner.Task):
    scratch: Path
    shop: sqlite3.Connection

    def invoke(self, context: runner.Context) -> None:
        customer, period = int(context.payload["customer"]), context.payload["period"]
        [(balance,)] = self.shop.execute("SELECT balance FROM customers WHERE id = ?", [customer])
        (self.scratch / "temp" / f"statement-{customer}.txt").write_text(f"{period}: you owe {balance}\n")
