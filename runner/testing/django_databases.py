"""Hands a test's Django databases to the runs that it starts.

Django switches to its test databases in the test's own process alone, so a run would use the real ones. A run gets each
database that another process can share, and for the others the reason why not. `startup/sitecustomize.py` applies both.
"""

import json
import os
import re
import sys
from contextlib import suppress
from typing import Any

from runner.launcher.protocol import Program
from runner.model.errors import UserError

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")
_CONNECTION_KEYS = ("ENGINE", "NAME", "USER", "PASSWORD", "HOST", "PORT")
# The value of DJANGO_SETTINGS_MODULE until the startup module has run, so a Python that skips it finds no settings.
_PLACEHOLDER = "under_test_a_run_must_keep_the_PYTHONPATH_that_it_was_given"

# A shell assignment, outside a comment, that does not include the variable's old value.
_REPLACES_PYTHONPATH = re.compile(
    r"^(?![ \t]*#).*(?:\bunset .*\bPYTHONPATH\b|(?<![\w{])PYTHONPATH=(?!.*\$\{?PYTHONPATH\b))", re.MULTILINE
)

_ALLOW = (
    "mark the test with @pytest.mark.django_db(transaction=True), or make it a TransactionTestCase, and list any "
    "alias but 'default' in its `databases`"
)


def variables(program: Program, refusal_file: str) -> dict[str, str]:
    """What to add to a run's variables. Nothing, unless this process uses Django."""
    conf = sys.modules.get("django.conf")
    if conf is None or not conf.settings.configured:
        return {}
    from django.db import connections  # type: ignore[import-untyped,import-not-found,unused-ignore]

    _require_pythonpath_kept(program)
    env, databases, refusals = program.env, {}, {}
    for connection in connections.all():
        if reason := _why_not_shared(connection, connections):
            refusals[connection.alias] = reason
        else:
            databases[connection.alias] = _settings(connection)
    config = {
        "databases": databases,
        "refusals": refusals,
        "refusal_file": refusal_file,
        "placeholder": _PLACEHOLDER,
        "settings_module": env.get("DJANGO_SETTINGS_MODULE", ""),
    }
    return {
        "TASK_TEST_DJANGO": json.dumps(config),
        "DJANGO_SETTINGS_MODULE": _PLACEHOLDER,
        "PYTHONPATH": os.pathsep.join(filter(None, (_STARTUP, env.get("PYTHONPATH")))),
    }


def _require_pythonpath_kept(program: Program) -> None:
    """Refuse shell code that drops the startup folder, since a Python that it starts could open the real database."""
    texts = {} if program.script else {"its command": " ".join(program.args)}
    for path in (program.hooks.bootstrap_sh, program.script):
        if path and not path.endswith(".py"):
            with suppress(OSError), open(path, errors="replace") as file:
                texts[path] = file.read()
    for place, text in texts.items():
        if found := _REPLACES_PYTHONPATH.search(text):
            line = text.count("\n", 0, found.start()) + 1
            raise UserError(
                f"{program.task} was not started: line {line} of {place} replaces PYTHONPATH, so Django could use the "
                'real database; extend it instead, with PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}FOLDER"'
            )


def _why_not_shared(connection: Any, connections: Any) -> str:
    """Why a run cannot share the database, with the fix. Empty if it can."""
    owner = connections[connection.settings_dict["TEST"].get("MIRROR") or connection.alias]
    if connection.vendor == "sqlite" and connection.is_in_memory_db():
        return (
            "the test database is in memory, where no other process can reach it; give it a file, with "
            f'DATABASES["{owner.alias}"]["TEST"] = {{"NAME": BASE_DIR / "test_{owner.alias}.sqlite3"}}'
        )
    if not _is_test_name(str(connection.settings_dict["NAME"]), owner) or not _is_allowed(connection):
        return f"the test has no test database for it; {_ALLOW}"
    if connection.in_atomic_block:
        return (
            "the test is inside a transaction, whose rows no other process can see; "
            f"{_ALLOW}; inside atomic(), post with transaction.on_commit()"
        )
    return ""


def _is_test_name(name: str, owner: Any) -> bool:
    """Django puts the test database's name in place of the real one, with a number under `test --parallel`."""
    if chosen := owner.settings_dict["TEST"].get("NAME"):
        stem, extension = os.path.splitext(chosen) if owner.vendor == "sqlite" else (chosen, "")
        return bool(re.fullmatch(rf"{re.escape(stem)}(_\d+)?{re.escape(extension)}", name))
    return owner.vendor != "sqlite" and name.startswith("test_")


def _is_allowed(connection: Any) -> bool:
    """pytest-django and Django's test cases block each database that a test did not ask for, and do not clean it."""
    was_closed = connection.connection is None
    try:
        connection.cursor().close()
    except (RuntimeError, AssertionError):
        return False
    if was_closed:  # One left open in another thread would keep the database from being dropped.
        connection.close()
    return True


def _settings(connection: Any) -> dict[str, Any]:
    settings = {key: str(connection.settings_dict.get(key) or "") for key in _CONNECTION_KEYS}
    if connection.vendor == "sqlite":
        settings["NAME"] = os.path.abspath(settings["NAME"])
    # Options can name a server too. Only those that JSON can hold are passed on.
    options = connection.settings_dict["OPTIONS"]
    return settings | {"OPTIONS": {name: value for name, value in options.items() if _is_json(value)}}


def _is_json(value: object) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True
