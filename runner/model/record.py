"""`NamedTuple` for the modules that a process's first post loads, where importing `typing` would take milliseconds."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple
else:
    from collections import namedtuple

    class _MakesNamedTuples(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = body["__annotations__"]  # The class's module must have `from __future__ import annotations`.
            made = namedtuple(name, fields, defaults=[body[field] for field in fields if field in body])
            made.__module__, made.__doc__ = body["__module__"], body.get("__doc__")
            return made

    class NamedTuple(metaclass=_MakesNamedTuples):
        """A subclass may have fields and their defaults, but no methods."""


__all__ = ["NamedTuple"]
