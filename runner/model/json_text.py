"""What a payload or a result may be. The launcher uses this too, so `json` is imported only when it is needed."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

MAX_JSON_BYTES = 1_000_000
MAX_JSON_DEPTH = 200


class InvalidJson(ValueError):
    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause, fix  # The cause is written to follow "the payload".


def checked_json(text: str) -> str:
    """It is returned as written, so that no number loses a digit. Raises InvalidJson."""
    text = text.strip()
    try:
        value = _decoder()(text)
        text.encode()
        if text.count("[") + text.count("{") > MAX_JSON_DEPTH and _depth(value) > MAX_JSON_DEPTH:
            raise RecursionError
    except RecursionError:
        raise InvalidJson(f"is nested more than {MAX_JSON_DEPTH} deep", "flatten it") from None
    except UnicodeError:
        raise InvalidJson("is not UTF-8", "convert it") from None
    except ValueError as error:
        cause = f"{error.msg} at character {error.pos + 1}" if hasattr(error, "pos") else error  # type: ignore[attr-defined]
        raise InvalidJson(f"is not valid JSON ({cause})", 'write it like {"user": 7}') from None
    return text


def is_surely_within_limits(text: str) -> bool:
    """A quick test of size and depth, for JSON that is known to be valid."""
    size = len(text)
    return size <= MAX_JSON_DEPTH or (
        4 * size <= MAX_JSON_BYTES and text.count("[") + text.count("{") <= MAX_JSON_DEPTH
    )


@cache
def _decoder() -> Callable[[str], object]:
    import json

    return json.JSONDecoder(parse_constant=_no_constant, parse_float=_finite).decode


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _finite(text: str) -> float:
    if abs(number := float(text)) == float("inf"):
        raise ValueError(f"{text[:20]} is too large a number")
    return number


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, (list, dict))]:
        level = [item for box in level for item in (box.values() if isinstance(box, dict) else box)]
        depth += 1
    return depth
