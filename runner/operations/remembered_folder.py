"""Finds the task folder from the state, for the commands that need nothing else of it."""

import os
from collections.abc import Mapping
from contextlib import closing

from runner.config.paths import absolute, task_folder


def with_task_folder(flags: Mapping[str, object]) -> Mapping[str, object]:
    """The flags, with the task folder that a named state remembers.

    A state that is named by a variable gives way to ./tasks, which may be a release that is about to be deployed.
    """
    named = flags.get("state") or (not os.path.isdir(task_folder(flags)) and os.environ.get("SCRIPTRUNNER_STATE"))
    if not named or flags.get("tasks") or os.environ.get("SCRIPTRUNNER_TASKS"):
        return flags
    from runner.store import hosts
    from runner.store.state import State

    if not State.is_complete(folder := absolute(str(named)), ""):
        return flags
    state = State(folder, migrate=False)
    with closing(state.db):
        remembered = hosts.task_folder(state.db, state.host)
    return {**flags, "tasks": remembered} if remembered else flags
