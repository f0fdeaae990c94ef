"""Points Django at the test's databases, in each Python process of a run that a `Sandbox` started.

Python imports this as it starts, because its folder is on PYTHONPATH. Where scriptrunner is installed, the .pth file
beside it adds the folder too, in case the run lost that variable. It acts once the process imports Django, whichever
settings that uses. It runs under the task's own Python, so it imports nothing from `runner`.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

# Written by runner.testing.django_databases.
_CONFIG = json.loads(os.environ.get("TASK_TEST_DJANGO", "null"))


def _use_test_databases(utils: Any) -> None:
    configure = utils.ConnectionHandler.configure_settings

    def configure_settings(handler: Any, *args: Any) -> Any:
        databases = configure(handler, *args)
        for alias, settings in databases.items():
            settings.update(_CONFIG["databases"].get(alias, {}))
        return databases

    utils.ConnectionHandler.configure_settings = configure_settings


def _refuse_other_databases(base: Any) -> None:
    connect = base.BaseDatabaseWrapper.connect

    def checked_connect(connection: Any) -> Any:
        alias = connection.alias
        allowed = _CONFIG["databases"].get(alias)
        if allowed and str(connection.settings_dict["NAME"]) == allowed["NAME"]:
            return connect(connection)
        cause = _CONFIG["refusals"].get(alias, "the test has no such database; add it to the test's settings")
        refusal = f"cannot use the Django database {alias!r}: {cause}"
        with open(_CONFIG["refusal_file"], "w", encoding="utf-8") as file:  # The script may swallow the exception.
            file.write(refusal)
        raise RuntimeError(refusal)

    base.BaseDatabaseWrapper.connect = checked_connect


_PATCHES: dict[str, Callable[[Any], None]] = {
    "django.db.utils": _use_test_databases,
    "django.db.backends.base.base": _refuse_other_databases,
}


class _PatchingFinder:
    """Patches each of those modules as soon as it has been imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _PATCHES else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                _PATCHES[name](module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _restore_settings_variable() -> None:
    if os.environ.get("DJANGO_SETTINGS_MODULE") == _CONFIG["placeholder"]:
        del os.environ["DJANGO_SETTINGS_MODULE"]
        if _CONFIG["settings_module"]:
            os.environ["DJANGO_SETTINGS_MODULE"] = _CONFIG["settings_module"]


def _import_hidden_sitecustomize() -> None:
    """This Python may have one of its own."""
    ours = sys.modules.pop(__name__)
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    try:
        with suppress(ModuleNotFoundError):
            import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    if _CONFIG:
        sys.meta_path.insert(0, _PatchingFinder())
        _restore_settings_variable()
    _import_hidden_sitecustomize()
