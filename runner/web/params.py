"""What a request asks for: the fields of its query or its JSON body, checked."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request

from runner.model.errors import WrongUse
from runner.model.text import printable
from runner.model.token import Token

MAX_BODY_BYTES = 10_000_000
MAX_ID = 2**62

_BETWEEN = re.compile(r"[\s,:]*")
_decoder = json.JSONDecoder()


def check_length(length: int, limit: int) -> None:
    if length > limit:
        raise HTTPException(413, f"the body is larger than {limit:,} bytes; send less at a time")


async def raw_body(request: Request, limit: int) -> bytes:
    data = bytearray()
    async for part in request.stream():
        data += part
        check_length(len(data), limit)
    return bytes(data)


async def body(request: Request, limit: int = MAX_BODY_BYTES) -> str:
    try:
        return (await raw_body(request, limit)).decode("utf-8-sig")
    except UnicodeError:
        raise HTTPException(400, "the body is not UTF-8; convert it") from None


def members(text: str) -> list[str]:
    """The items of a valid JSON array, or the keys and values of an object in turn, as they were written."""
    found, at = [], 1
    while (start := _BETWEEN.match(text, at).end()) < len(text) - 1:  # type: ignore[union-attr]
        at = _decoder.raw_decode(text, start)[1]
        found.append(text[start:at])
    return found


class Params:
    token = Token("", can_change=False)  # The one that the request was admitted with.

    def __init__(self, fields: Mapping[str, Any], source: str = "") -> None:
        self.fields, self._source = fields, source

    @classmethod
    def from_json(cls, text: str) -> "Params":
        text = text.strip() or "{}"
        try:
            fields = json.loads(text)
        except RecursionError:
            raise WrongUse("the body is nested too deep; flatten it") from None
        except ValueError as error:
            raise WrongUse(f"""the body is not valid JSON ({error}); write it like {{"task": "mail"}}""") from None
        if not isinstance(fields, dict):
            raise WrongUse("""the body is not a JSON object; write it like {"task": "mail"}""")
        return cls(fields, text)

    def only(self, *names: str) -> None:
        """Refuse unknown fields. A mistyped filter would otherwise be ignored, and the change would apply to more."""
        for name in self.fields.keys() - names:
            raise WrongUse(f"there is no field {printable(name[:50])} here; use {', '.join(names) or 'none'}")

    def as_written(self, name: str) -> str | None:
        """The field's own JSON text, so that no number loses a digit."""
        if name not in self.fields:
            return None
        parts = members(self._source)
        return dict(zip(map(json.loads, parts[::2]), parts[1::2], strict=True))[name]

    def text(self, name: str) -> str | None:
        value = self.fields.get(name)
        if value is not None and not (isinstance(value, str) and len(value) <= 2000):
            raise WrongUse(f"{name} must be a string of at most 2,000 characters")
        return value

    def required(self, name: str) -> str:
        if not (value := self.text(name)):
            raise WrongUse(f"{name} is missing; give it")
        return value

    def choice(self, name: str, choices: Iterable[str]) -> str | None:
        value = self.text(name)
        if value is not None and value not in list(choices):
            raise WrongUse(f"{name} must be one of {', '.join(choices)}")
        return value

    def number(self, name: str, least: int = 1, most: int = MAX_ID) -> int | None:
        value = self.fields.get(name)
        if isinstance(value, str) and re.fullmatch("[0-9]{1,19}", value):
            value = int(value)
        if value is not None and not (type(value) is int and least <= value <= most):
            raise WrongUse(f"{name} must be a whole number from {least}" + (f" to {most:,}" * (most < MAX_ID)))
        return value

    def flag(self, name: str) -> bool:
        value = self.fields.get(name)
        if value not in (None, True, False, "true", "false", "1", "0"):
            raise WrongUse(f"{name} must be true or false")
        return value in (True, "true", "1")
