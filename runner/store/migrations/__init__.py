"""The tables. `sqlite/N.sql` and `postgres/N.sql` each turn format N - 1 into format N.

To change the tables, add a file to both folders and raise `schema.LATEST_FORMAT`. Never edit a released file.
Then pin the new format beside `format-1.sql` and `format-1.postgres.txt` in tests/store/.
"""
