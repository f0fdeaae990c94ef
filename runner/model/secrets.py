"""Which values are secret, and the forms in which a program may print them.

The launcher uses this too, so it imports as little as it can.
"""

from __future__ import annotations

import re
from _json import encode_basestring, encode_basestring_ascii  # type: ignore[attr-defined,unused-ignore]
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

MASK = "***"
SHORTEST_SECRET = 8  # Shorter values, such as `true` or `null`, would be masked in ordinary words.
_SHORTEST_DECLARED_LINE = 4

# The group is the password. Only the last `@` ends it, since people leave one unescaped.
URL_PASSWORD = r"""://[^\s/:@"]{0,100}:([^\s/"]{1,200})@"""

# In a variable, a URL's password may even hold a slash. A long user name with no password is a token.
_URL_CREDENTIAL = r"://(?:[^\s/:@]{0,100}:(?!\d+[/?#])(\S{1,200})|([^\s/:@]{16,200}):?)@"
_ASSIGNED_NAME = r"(?<![\w-])([\w-]{1,100}+)="
_ASSIGNED_VALUE = r"""'([^'\n]*+)'|"([^"\n]*+)"|([^\s&;'"]*+)"""

_SECRET_NAME = re.compile(
    r"PASSW(?:OR)?D|PASSPHRASE|PASSCODE|SECRET|TOKEN(?!IZ)|CREDENTIAL|WEBHOOK"
    r"|(?<!BY)(?<!COM)(?<!ASK)PASS(?![A-Z])"
    r"|(?:API|ACCESS|PRIVATE|SIGNING|ENCRYPTION|MASTER|LICENSE)[_-]?KEY|(?<!PUBLIC_)KEYS?[_\d]*$"
    r"|.(?<!OLD)PWD$|(?<![A-Z])(?:PW|PAT|AUTH|AUTHORIZATION|SALT|DSN)$"
)
_PATH_SUFFIXES = ("_FILE", "_PATH", "_DIR")
_SHELL_SPECIAL = " \t!\"$&'()*,;<>?[\\]^`{|}"


@lru_cache(maxsize=1024)
def has_secret_name(name: str) -> bool:
    name = name.upper()
    return not name.endswith(_PATH_SUFFIXES) and bool(_SECRET_NAME.search(name))


def secret_texts(variables: Iterable[tuple[str, str]], declared: Collection[str] = ()) -> set[str]:
    """Every text to mask, given a run's variables and the names in its @secret tags."""
    return spellings({secret for name, value in variables for secret in secret_values(name, value, declared)})


def secret_values(name: str, value: str, declared: Collection[str]) -> set[str]:
    """What is secret in one variable."""
    values = set()
    if name in declared:
        values = {value, *_lines(value, _SHORTEST_DECLARED_LINE)}
    elif len(value) >= SHORTEST_SECRET and has_secret_name(name):
        values = {value, *_lines(value, SHORTEST_SECRET)}
    for password in _embedded_passwords(value):
        values |= {form for form in (password, _percent_decoded(password)) if len(form) >= SHORTEST_SECRET}
    return values


def spellings(values: Iterable[str]) -> set[str]:
    return {spelling for value in values if value.strip() for spelling in _spellings(value)}


def assigned_secrets(text: str) -> Iterator[tuple[int, int]]:
    """The span of each value in NAME=value whose name is secret-like, as in a URL's query or a connection string."""
    end = 0
    for name in re.finditer(_ASSIGNED_NAME, text) if "=" in text else ():
        # PWD is a password in an ODBC string, and a folder in a shell.
        is_odbc = name[1].upper() == "PWD" and not text.startswith(("/", "'/", '"/'), name.end())
        is_secret = name.start() >= end and (is_odbc or has_secret_name(name[1].replace("-", "_")))
        if is_secret and (value := re.compile(_ASSIGNED_VALUE).match(text, name.end())):
            start, end = value.span(value.lastindex or 0)
            if end - start >= SHORTEST_SECRET:
                yield start, end


def _embedded_passwords(value: str) -> list[str]:
    found = [value[start:end] for start, end in assigned_secrets(value)]
    if "://" in value and "@" in value:
        # The second pattern's match can reach from one URL into the next, so the first is still needed.
        found += re.findall(URL_PASSWORD, value) + ["".join(groups) for groups in re.findall(_URL_CREDENTIAL, value)]
    return found


def _lines(value: str, shortest: int) -> list[str]:
    return [line for line in map(str.strip, value.splitlines()) if len(line) >= shortest]


def _spellings(value: str) -> set[str]:
    """The value as it is, and as shells, JSON, Python and URLs escape it. Enclosing quotes are left out."""
    if value.isascii() and value.isalnum():
        return {value}
    in_json = [encode(value)[1:-1] for encode in (encode_basestring, encode_basestring_ascii)]
    in_urls = [_percent_encoded(value, safe) for safe in ("-_.~", "-_.~/", "-_.", "-_.*", "-_.~!*'()")]
    in_urls += [text.replace("%20", "+") for text in in_urls]
    in_python = repr(f'"{value}')[2:-1]  # The added quote makes Python choose single quotes, and escape those.
    return {
        value,
        value.replace("'", "'\\''"),  # bash's `set -x`
        value.replace("'", "'\"'\"'"),  # dash, and Python's shlex
        _backslashed(value, _SHELL_SPECIAL),  # `printf %q`
        _backslashed(value, '"$\\`'),  # `declare -p`
        "".join(chr(byte) if byte < 128 else f"\\{byte:o}" for byte in _utf8(in_python)),  # $'...' in the C locale
        in_python,
        repr(value)[1:-1],
        repr(_utf8(value))[2:-1],
        *in_json,
        in_json[1].replace("/", "\\/"),  # PHP
        in_json[0].translate({ord(c): f"\\u{ord(c):04x}" for c in "<>&"}),  # Go
        *in_urls,
        re.sub("%..", lambda code: code[0].lower(), in_urls[0]),
    }


def _utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _backslashed(value: str, special: str) -> str:
    return value.translate({ord(c): f"\\{c}" for c in special})


def _percent_encoded(value: str, safe: str) -> str:
    def is_kept(byte: int) -> bool:
        return byte < 128 and (chr(byte).isalnum() or chr(byte) in safe)

    return "".join(chr(byte) if is_kept(byte) else f"%{byte:02X}" for byte in _utf8(value))


def _percent_decoded(value: str) -> str:
    data = re.sub(rb"%([0-9a-fA-F]{2})", lambda code: bytes([int(code[1], 16)]), _utf8(value))
    return data.decode(errors="replace")
