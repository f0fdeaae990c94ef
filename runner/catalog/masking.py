"""Keeps credentials out of what is shown of a task: its settings, its command and its URLs."""

import re
from collections.abc import Iterable

from runner.model.task import TaskSpec

MASK = "***"

_SECRET_NAME = re.compile(r"(?i)PASS|SECRET|TOKEN|CREDENTIAL|WEBHOOK|KEY$|._PWD$|(?<![a-z])AUTH$")
_CREDENTIALS = re.compile(r"://(?:[^/:@\s]{0,100}:(?!\d+/)\S{1,200}|[^/\s]{1,200})@")
# One word of a shell, unless it refers to a variable or a command. A quote that ends a longer text is not part of it.
_VALUE = re.compile(r"""(?!"?[$`])(?:"[^"]*+"|'[^']*+'|(?:\\.|[^\s"'\\;&|()<>])++)""")
# What stands before a value that may be a password. Where that is a name, the name decides.
_LEAD_INS = [
    re.compile(pattern)
    for pattern in (
        r"(?<![\w-])(?P<name>[\w-]++)=",
        r"(?<!\S)--(?!no-)(?P<name>[\w-]++)\s++(?!-)",
        r"\b(?:mysql|mariadb)[^;&|]{0,300}?\s-p",
        r"\b(?:sshpass|mongo|docker login)[^;&|]{0,300}?\s-p\s*+",
        r"\bredis-cli[^;&|]{0,300}?\s-a\s++",
        r"\bcurl\b[^;&|]{0,300}?\s(?:-[a-zA-Z]*u|--user)\s*+(?=\S{0,100}:)",
        r"(?i)\bauthorization:\s*+(?:(?:bearer|basic|token)\s++)?|-(?:token|key):\s*+",
    )
]
_URL_PATH = re.compile(r"""(https?://[^\s/"']++/)([^\s"';|<>]++)""")
_TOKEN = re.compile(r"(?<![\w-])(?=[A-Za-z_-]*+\d)[\w-]{16,}+")


def masked(text: str, secrets: Iterable[str]) -> str:
    """Without these values, and without the USER:PASSWORD of any URL."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _CREDENTIALS.sub(f"://{MASK}@", text)


def shown_url(url: str) -> str:
    """Services keep tokens in any part of a URL, so only the scheme is shown, and a host where it surely is one."""
    match = re.match(r"((?:http|json|form|xml|mailto|gotify)s?://)(?:.*@)?([\w.:-]+)(?=[/?]|$)", url)
    if not match:
        return f"{url.partition('://')[0]}://{MASK}"
    if "@" in url.partition("?")[2]:
        return match[1] + MASK
    return url if url.rstrip("/") == match[1] + match[2] else f"{match[1]}{match[2]}/{MASK}"


def is_secret(name: str, spec: TaskSpec) -> bool:
    return name in spec.secrets or bool(_SECRET_NAME.search(name))


def shown_command(spec: TaskSpec) -> str:
    return spec.source.command and shown_words(spec.source.command, spec)


def shown_words(text: str, spec: TaskSpec) -> str:
    """Part of a command line, without the task's secrets and what looks like a password or a token."""
    values = [value for name, value in spec.env + spec.source.variables if is_secret(name, spec)]
    text = masked(text, [value for value in values if len(value) > 3])
    for pattern in _LEAD_INS:
        parts, done = [], 0
        for lead in pattern.finditer(text):
            name = lead.groupdict().get("name")
            if lead.end() >= done and (not name or is_secret(name, spec)) and (value := _VALUE.match(text, lead.end())):
                parts += [text[done : lead.end()], MASK]
                done = value.end()
        text = "".join(parts) + text[done:]
    return _URL_PATH.sub(lambda match: match[1] + _TOKEN.sub(MASK, match[2]), text)
