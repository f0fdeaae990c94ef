"""The only SQL. One set of statements serves SQLite and PostgreSQL.

Every write happens inside `Database.write()`, which admits one writer at a time for the whole project. So a
transaction may read, decide and write without a race, and that is all that keeps limits true across hosts.
"""
