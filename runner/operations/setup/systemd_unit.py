"""What a systemd unit needs in order to run `watch` as it would run here, with no secret in the unit itself."""

import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

from runner.catalog.environment.accounts import account_for
from runner.catalog.environment.variables import locale_of
from runner.config.paths import absolute
from runner.config.settings import load_settings, variables_in_effect
from runner.model.errors import UserError, WrongUse
from runner.model.secrets import has_secret_name
from runner.model.settings import Settings
from runner.operations.project import Flags, require_folder

# Besides the settings, these decide the runner's time zone, programs, modules and packages.
_COPIED_VARIABLES = re.compile(r"TZ|PATH|PYTHONPATH|UV_\w+")
_POSTGRESQL_VARIABLES = re.compile(r"PG[A-Z_]+")

# Alert and mail URLs can hold a token almost anywhere, so they always count as secret.
_ALWAYS_SECRET = ("SCRIPTRUNNER_NOTIFY", "SCRIPTRUNNER_SMTP")
_SECRET_VALUE = re.compile(r"://.*[@?]")

_FILE_HEADER = "# Written by `scriptrunner service`.\n"


class Unit(NamedTuple):
    """Each value is escaped for its line of the unit."""

    folder: str
    user: str
    command: str
    environment: list[str]
    environment_file: str


def describe_unit(flags: Flags, secrets_file: str | None) -> Unit:
    """Writes `secrets_file`, if it is given. Raises UserError if it is needed and is not."""
    if flags.get("database"):
        raise WrongUse(
            "a unit is readable by all; put `database` in scriptrunner.toml, "
            "or set SCRIPTRUNNER_DATABASE and add --secrets-file FILE"
        )
    settings = load_settings(flags)
    require_folder(settings)
    variables = _variables(flags, settings)
    secret = {name: text for name, text in variables.items() if _may_be_secret(name, text)}
    if secret and not secrets_file:
        raise UserError(
            f"a unit is readable by all, and {', '.join(secret)} may hold a secret; add --secrets-file FILE to "
            "keep such variables in a private file that the unit reads"
        )
    # The state is named, so that the unit finds the one that commands find here.
    words = [sys.executable, "-P", "-m", "runner", "watch", settings.tasks, "--state", settings.state]
    for name in ("project", "env", "web"):
        if flags.get(name):
            words += [f"--{name}", getattr(settings, name)]
    path = absolute(secrets_file) if secrets_file else ""
    unit = Unit(
        folder=_plain(settings.tasks, "the task folder"),
        user=account_for("").pw_name,
        command=" ".join(_quoted(word, word).replace("$", "$$") for word in words),
        environment=[_quoted(f"{name}={text}", name) for name, text in variables.items() if name not in secret],
        # systemd reads this path as a glob.
        environment_file=re.sub(r"[][*?\\]", r"\\\g<0>", _plain(path, "--secrets-file")),
    )
    if path:
        _write_private(path, secret)
    return unit


def _variables(flags: Flags, settings: Settings) -> dict[str, str]:
    found = variables_in_effect(flags) | locale_of(os.environ)
    found.pop("SCRIPTRUNNER_STATE", None)  # It is on the command line.
    for name, text in os.environ.items():
        if _COPIED_VARIABLES.fullmatch(name) or (settings.database and _POSTGRESQL_VARIABLES.fullmatch(name)):
            found[name] = text
    for name in {"PATH", "PYTHONPATH"} & found.keys():  # A unit starts in another working folder.
        found[name] = os.pathsep.join(dict.fromkeys(absolute(part) for part in found[name].split(os.pathsep) if part))
    # In these lists, a line break only separates.
    for name in {"SCRIPTRUNNER_NOTIFY", "SCRIPTRUNNER_QUEUES"} & found.keys():
        found[name] = " ".join(found[name].split())
    return dict(sorted(found.items()))


def _may_be_secret(name: str, text: str) -> bool:
    return name in _ALWAYS_SECRET or has_secret_name(name) or bool(_SECRET_VALUE.search(text))


def _plain(text: str, what: str) -> str:
    if not text.isprintable():
        raise UserError(f"{what}: a unit cannot hold control characters; take them out")
    return text.replace("%", "%%")


def _quoted(text: str, what: str) -> str:
    escaped = _plain(text, what).replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"' if re.search(r"""[\\"%$ ';]""", text) else text


def _write_private(path: str, variables: dict[str, str]) -> None:
    """Always creates a new file: an old one may have a looser mode, or be open in another process."""
    escaped = {name: re.sub(r'[\\"$`]', r"\\\g<0>", text) for name, text in variables.items()}
    content = _FILE_HEADER + "".join(f'{name}="{text}"\n' for name, text in escaped.items())
    try:
        with suppress(FileNotFoundError), open(path, "rb") as old:
            if old.read() != os.fsencode(content):
                raise UserError(f"{path} is already there, with other content; delete it, or name another file")
            os.unlink(path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(os.fsencode(content))
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}); name a file in a folder of yours") from None
