"""Values as users write them, in tags and settings alike. Each parser raises ValueError with the cause."""

import re
from collections.abc import Callable, Iterable

_QUOTES = {'"': '"”', "'": "'’", "“": '”“"', "”": "”", "„": "“”", "‘": "’‘'", "’": "’", "«": "»"}
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_UNITS = {"": 1, "b": 1} | {
    letter + suffix: base**power
    for power, letter in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}


def quote(text: str) -> str:
    """A user's text, cut to fit into a message."""
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'


def unquote(text: str) -> str:
    if len(text) > 1 and text[-1] in _QUOTES.get(text[0], "") and text[-1] not in text[1:-1]:
        return text[1:-1]
    return text


def boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError(f"{quote(text)} is neither true nor false")
    return _BOOLEANS[text.lower()]


def whole_number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,15}", text) or not least <= int(text) <= most:
            raise ValueError(f"{quote(text)} is not a whole number from {least} to {most}")
        return int(text)

    return parse


def choice(*options: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in options:
            raise ValueError(f"{quote(text)} is none of {', '.join(options)}")
        return text.lower()

    return parse


def matching(pattern: str, what: str) -> Callable[[str], str]:
    """The message leaves the value out, since it may hold a password."""

    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"the value is not {what}")
        return text

    return parse


LABEL = r"\w[\w.:/-]{0,99}"  # The name of a queue, a lock or a host.
label = matching(LABEL, "a name of letters, digits, dots and dashes")
http_url = matching(r"https?://\S+", "an http(s) URL")


def with_tilde(path: str) -> str:
    """A leading $HOME, written as ~."""
    return re.sub(r"^\$(HOME\b|\{HOME\})", "~", path)


def zone(text: str) -> str:
    from runner.schedule.zones import named_zone

    return named_zone(text).key


def size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,6})?)\s*([a-z]*)", text.lower())
    if not match or match[2] not in _UNITS:
        raise ValueError(f"{quote(text)} is not a size")
    amount = int(float(match[1]) * _UNITS[match[2]])
    if not match[2] and amount < 1_000_000:
        raise ValueError(f"{quote(text)} needs a unit, such as MB or GB")
    if not 0 < amount < 1 << 60:
        raise ValueError(f"{quote(text)} is out of range")
    return amount


def format_size(amount: int) -> str:
    units = ("TB", "GB", "MB", "TiB", "GiB", "MiB", "kB", "KiB", "B")
    unit = next(unit for unit in units if amount % _UNITS[unit.lower()] == 0)
    return f"{amount // _UNITS[unit.lower()]}{unit}"


def comma_list(text: str) -> tuple[str, ...]:
    parts = tuple(part for piece in text.split(",") if (part := unquote(piece.strip())))
    if not parts:
        raise ValueError("the list is empty")
    return parts


def urls(text: str) -> tuple[str, ...]:
    """A comma may be part of a URL, so it only separates where another URL follows."""
    parts = re.split(r"\s+|,(?=[A-Za-z0-9+]{1,20}://)", text)
    check = matching(r"[A-Za-z][\w+.-]*://\S*", "a URL")
    return tuple(check(unquote(part.rstrip(","))) for part in parts if part != ",")


def close_match(word: str, known: Iterable[str]) -> str:
    """The known word of which this one is probably a misspelling, or nothing."""
    if len(word) > 60:
        return ""
    from difflib import get_close_matches

    known = list(known)
    for other in known:
        same_length = len(other) == len(word) > 3
        if same_length and (sorted(other) == sorted(word) or sum(map(str.__ne__, other, word)) == 1):
            return other
    return next(iter(get_close_matches(word, known, 1, 0.8)), "")
