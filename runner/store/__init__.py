"""The only SQL. One set of statements serves SQLite and PostgreSQL.

There are two kinds of transaction:

- `Database.transaction` is for jobs and runs. On PostgreSQL, hosts make these side by side, so each locks the rows that
  it decides on, and limits are rows with a unique key (dispatch/slots.py).
- `Database.write` also takes the project's lock. It is for changes to the catalog, migrations and upkeep.

On PostgreSQL, statements are collected and sent together when a result is needed. A function that returns an iterator
has only queued its query, so several such calls share one round trip.
"""
