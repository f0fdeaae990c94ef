"""Finds the tasks whose files of variables cannot be used, so that they show as broken before they come due."""

import os
from collections.abc import Hashable
from dataclasses import replace
from fnmatch import fnmatchcase

from runner.catalog.environment.variables import environment_key, run_environment, runner_environment
from runner.config.files import UnusableFile, current_signature
from runner.model.errors import UserError
from runner.model.file_signature import Signature
from runner.model.listing import Listing
from runner.model.settings import Settings
from runner.model.task import Problem, TaskSpec


def with_env_problems(listing: Listing) -> tuple[Listing, dict[str, Signature]]:
    """Also gives the signature of each @envFile that the answer depends on."""
    settings, inherited = listing.settings, runner_environment()
    host = (settings.host or os.uname().nodename).lower()
    found: dict[Hashable, Problem | None] = {}
    files: dict[str, Signature] = {}
    broken = {}
    for name, entry in listing.entries.items():
        spec = entry.spec
        # Another host's task gets that host's variables and users.
        if entry.problems or (spec.host not in ("", "each") and not fnmatchcase(host, spec.host.lower())):
            continue
        if (key := environment_key(spec)) not in found:
            files |= {path: current_signature(path) for path in spec.env_files if path not in files}
            # A file that is missing now may be mounted by the time of the run, which fails if it is not.
            is_complete = all(files[path] for path in spec.env_files)
            found[key] = _problem(spec, settings, inherited) if is_complete else None
        if problem := found[key]:
            broken[name] = replace(entry, problems=(problem,), fatal=True)
    return replace(listing, entries={**listing.entries, **broken}) if broken else listing, files


def _problem(spec: TaskSpec, settings: Settings, inherited: dict[str, str]) -> Problem | None:
    try:
        run_environment(spec, settings, inherited)
    except UnusableFile as error:
        return error.problem
    except UserError:
        pass  # Its @user cannot be used, which `check` and its runs report.
    return None
