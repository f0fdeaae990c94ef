"""Puts a run's result together, from its `result=JSON` and `result.NAME=TEXT` report lines."""

from __future__ import annotations

from collections.abc import Iterable

from runner.model.json_text import MAX_JSON_BYTES, InvalidJson, checked_json

TOO_LARGE = "its result is larger than 1 MB; store the data elsewhere, and report where it is"


def is_result_key(key: bytes) -> bool:
    return key.partition(b".")[0].strip().lower() == b"result"


def result_of(lines: Iterable[bytes]) -> str | None:
    """JSON text, or None if no line gives a result. Raises ValueError with the cause and the fix.

    `result=` replaces all that came before it. `result.NAME=` sets one key.
    """
    whole: bytes | None = None
    members: dict[bytes, bytes] = {}
    size = 0
    for line in lines:
        key, equals, value = line.removesuffix(b"\n").removesuffix(b"\r").partition(b"=")
        if not (equals and is_result_key(key)):
            continue
        _, dot, name = key.strip().partition(b".")
        if dot:
            size += len(value) - len(members[name]) if name in members else len(name) + len(value)
            members[name] = value
        else:
            whole, members, size = value, {}, len(value)
        if size > MAX_JSON_BYTES:
            raise ValueError(TOO_LARGE)
    text = None if whole is None else _checked(whole)
    return _with_members(text or "{}", members) if members else text


def _checked(data: bytes) -> str:
    try:
        return checked_json(data.decode(errors="surrogateescape"))
    except InvalidJson as error:
        hint = "result= takes JSON on one line, and result.NAME= takes plain text"
        raise ValueError(f"its result {error.cause}; {error.fix} ({hint})") from None


def _with_members(text: str, members: dict[bytes, bytes]) -> str:
    import json

    result = json.loads(text)
    if not isinstance(result, dict):
        raise ValueError("result.NAME= follows a result= that is not an object; report one or the other")
    # A file's name that is not UTF-8 reaches the next job's variable unchanged, since JSON can escape a surrogate.
    for name, value in members.items():
        result[name.decode(errors="replace")] = value.decode(errors="surrogateescape")
    data = json.dumps(result, ensure_ascii=False).encode(errors="backslashreplace")
    if len(data) > MAX_JSON_BYTES:
        raise ValueError(TOO_LARGE)
    return data.decode()
