"""Regular expressions that are compiled on first use. Compiling all of them would add 10 ms to a command's start."""

import re
from typing import Any, AnyStr, cast


class _LazyPattern:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        """Called once for each method, which is an attribute from then on."""
        value = self.__dict__[name] = getattr(re.compile(self.pattern, self._flags), name)
        return value


def lazy_pattern(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Like `re.compile`, for a module's constants. Call its methods; `re`'s functions do not accept it."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(pattern, flags))
