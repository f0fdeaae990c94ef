"""Errors that are shown to the user as they are, without a traceback."""


class Refused(Exception):
    """The request cannot be carried out. The message names the place, the cause and the fix."""


class WrongUse(Refused):
    """The request itself is malformed."""


class NotFound(Refused):
    """No task, run or job goes by that name."""


class StoreUnavailable(Refused):
    """The database cannot be used for now: it is full, locked, damaged or out of reach."""
