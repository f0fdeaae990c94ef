"""The locale variables that cron's jobs get on this machine."""

import re
from collections.abc import Mapping

from runner.config.files import UnusableFile, read_text

# Debian's cron has PAM read the first and then the last. systemd's distributions keep the locale in the second.
LOCALE_FILES = ("/etc/environment", "/etc/locale.conf", "/etc/default/locale")

_NAME = re.compile(r"LANG|LANGUAGE|LC_[A-Z]+")
_LINE = re.compile(rf"""^[ \t]*(?:export[ \t]+)?({_NAME.pattern})=["']?([^\s"'#]*)""", re.MULTILINE)


def machine_locale() -> dict[str, str]:
    found: dict[str, str] = {}
    for path in LOCALE_FILES:
        try:
            found.update(_LINE.findall(read_text(path, 1)))
        except UnusableFile:
            continue  # Most machines have only some of them.
    return {name: value for name, value in found.items() if value}


def locale_of(environment: Mapping[str, str]) -> dict[str, str]:
    """Empty unless it names a whole locale. Python sets LC_CTYPE for itself when it is started with none."""
    if not (environment.get("LANG") or environment.get("LC_ALL")):
        return {}
    return {name: value for name, value in environment.items() if _NAME.fullmatch(name)}
