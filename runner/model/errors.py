"""Errors that are shown to the user as they are, without a traceback."""


class UserError(Exception):
    """The request cannot be carried out. The message names the place, the cause and the fix."""


class WrongUse(UserError):
    """The request itself is malformed."""


class NotFound(UserError):
    """No task, run or job goes by that name."""


class StoreUnavailable(UserError):
    """The database cannot be used for now: it is full, locked, damaged or out of reach."""
