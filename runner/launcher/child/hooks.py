"""Running _preload.py and _bootstrap.py."""

from __future__ import annotations

import os

from .imports import compile_file, extend_path, new_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .channel import Instructions


def namespace_for(hook: str) -> dict[str, Any]:
    namespace: dict[str, Any] = vars(new_module(os.path.basename(hook).removesuffix(".py"), hook))
    return namespace


def preload(instructions: Instructions) -> None:
    """The hook does not see the script's folder, since scripts in other folders share its result."""
    if hook := instructions.preload_py:
        extend_path((), [os.path.dirname(hook), *filter(None, [instructions.root])])
        exec(compile_file(hook), namespace_for(hook))
    if instructions.preload:
        extend_path(instructions.folders, instructions.last_folders)
        for module in instructions.preload:
            __import__(module)
