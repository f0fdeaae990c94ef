"""Errors that are shown to the user as they are, without a traceback."""


class UserError(Exception):
    """The request cannot be carried out. The message names the place, the cause and the fix."""


class WrongUse(UserError):
    """The request itself is malformed."""


class NotFound(UserError):
    """No task, run or job goes by that name."""


class StoreUnavailable(UserError):
    """The database cannot be used for now: it is full, locked, damaged or out of reach."""


class Locked(StoreUnavailable):
    """Another transaction holds a row that is needed. Work on other rows can go on."""

    def __init__(self, place: str, table: str = "") -> None:
        what = f"a row of the table {table}" if table else "a row or a table that is needed"
        super().__init__(f"{place}: another transaction keeps {what} locked; find it in pg_stat_activity, and end it")
        self.table = table
