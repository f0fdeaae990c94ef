"""What the machine's time zone depends on. Most commands need only that, and so need not import `zoneinfo`."""

import os

from runner.model.file_signature import Signature, signature_of

LOCALTIME = "/etc/localtime"


def zone_settings() -> tuple[str | None, Signature]:
    """TZ, and the signature of the zone file."""
    variable = os.environ.get("TZ")
    return variable, signature_of(zone_file(variable))


def zone_file(variable: str | None) -> str:
    folder = os.environ.get("TZDIR") or "/usr/share/zoneinfo"
    return LOCALTIME if variable is None else os.path.join(folder, variable.removeprefix(":"))
