"""Keeps credentials out of what is shown of a task: its settings, its command and its URLs."""

import re
from collections.abc import Callable, Iterable

from runner.catalog.environment.variables import known_variables
from runner.config import inputs
from runner.model.input import Input
from runner.model.patterns import lazy_pattern
from runner.model.secrets import MASK, has_secret_name, secret_texts
from runner.model.settings import Settings
from runner.model.task import TaskSpec

_CREDENTIALS = lazy_pattern(r"://(?:[^/:@\s]{0,100}:(?!\d+/)\S{1,200}|[^/\s]+)@")
# One shell word, unless it starts with $ or `. It stops before the closing quote of a string that contains it.
_VALUE = lazy_pattern(r"""(?!"?[$`])(?:"[^"]*+"|'[^']*+'|(?:\\.|[^\s"'\\;&|()<>])++)""")
# Prefixes of values that may be passwords. If a prefix has a `name` group, only a secret-like name counts.
_ASSIGNMENT = lazy_pattern(r"(?<![\w-])(?P<name>[\w-]++)=")
_PREFIXES = [_ASSIGNMENT] + [
    lazy_pattern(pattern)
    for pattern in (
        r"(?<!\S)--(?!no-)(?P<name>[\w-]++)\s++(?!-)",
        r"\b(?:mysql|mariadb)[^;&|]{0,300}?\s-p",
        r"\b(?:sshpass|mongo|docker login)[^;&|]{0,300}?\s-p\s*+",
        r"\bredis-cli[^;&|]{0,300}?\s-a\s++",
        r"\bcurl\b[^;&|]{0,300}?\s(?:-[a-zA-Z]*u|--user)\s*+(?=\S{0,100}:)",
        r"(?i)\bauthorization:\s*+(?:(?:bearer|basic|token)\s++)?|-(?:token|key):\s*+",
    )
]
_URL_PATH = lazy_pattern(r"""(https?://[^\s/"']++/)([^\s"';|<>]++)""")
_TOKEN = lazy_pattern(r"(?<![\w-])(?=[A-Za-z_-]*+\d)[\w-]{16,}+")


def task_secrets(spec: TaskSpec, settings: Settings) -> set[str]:
    """The texts that are masked in the task's output, as far as this process can know its variables."""
    return secret_texts(known_variables(spec, settings), spec.secrets)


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
    return name in spec.secrets or has_secret_name(name.replace("-", "_"))


def shown_input(declared: Input, spec: TaskSpec) -> Input:
    if not declared.default:
        return declared
    return declared._replace(default=MASK if inputs.is_secret(declared, spec) else shown_words(declared.default, spec))


def shown_command(spec: TaskSpec, secrets: Iterable[str] = ()) -> str:
    return spec.source.command and shown_words(spec.source.command, spec, secrets)


def shown_words(text: str, spec: TaskSpec, secrets: Iterable[str] = ()) -> str:
    """Part of a command line, without the task's secrets and what looks like a password or a token."""
    written = spec.env + spec.source.variables
    # A command line is short and written by hand, so a short password is unlikely to match it by chance.
    names = {name for name, value in written if len(value) > 3 and is_secret(name, spec)}
    text = masked(text, [*secrets, *secret_texts(written, names)])
    for pattern in _PREFIXES:
        text = _without_values(text, pattern, lambda name: is_secret(name, spec))
    return _URL_PATH.sub(lambda match: match[1] + _TOKEN.sub(MASK, match[2]), text)


def without_named_values(text: str, is_secret_name: Callable[[str], bool]) -> str:
    """Masks the value of each NAME=VALUE with a secret name, as in a URL's query or a connection string."""
    return _without_values(text, _ASSIGNMENT, is_secret_name) if "=" in text else text


def _without_values(text: str, prefix: re.Pattern[str], is_secret_name: Callable[[str], bool]) -> str:
    parts, done = [], 0
    for found in prefix.finditer(text):
        name = found.groupdict().get("name")
        if found.end() >= done and (not name or is_secret_name(name)) and (value := _VALUE.match(text, found.end())):
            parts += [text[done : found.end()], MASK]
            done = value.end()
    return "".join(parts) + text[done:]
