"""A quick digest of the task folders, which tells a command whether the stored tasks are stale."""

import os

from runner.catalog.scan.walk import PathKind, walk
from runner.config.files import shown
from runner.model.errors import UserError
from runner.model.file_signature import signature
from runner.model.hashes import blake2b
from runner.model.settings import Settings
from runner.schedule.zone_settings import zone_settings


def folder_digest(settings: Settings) -> str:
    facts: list[object] = [os.geteuid(), settings.env, settings.timezone or zone_settings(), settings.cwd]
    facts.append(sorted(os.environ))  # A .env is valid or not according to which variables are set.
    has_cron = False
    try:
        for item in walk(settings):
            path, kind, status = item.path, item.kind, item.status
            if kind is PathKind.FOLDER and status:
                facts.append((path, status.st_mode, status.st_uid))
            elif kind is not PathKind.IGNORED:
                facts.append((path, item.reason, signature(status)))
                has_cron = has_cron or kind in (PathKind.CRONTAB, PathKind.SYSTEM_CRONTAB, PathKind.RUN_PARTS_SCRIPT)
            elif (name := os.path.basename(path))[0] == "_" and name != "__pycache__":
                facts.append((path, signature(status)))  # It may be a base class, or the script of a [tasks.NAME].
        if has_cron:
            from runner.catalog.sources.system_cron import cron_signature

            facts.append(cron_signature())
    except OSError as error:
        raise UserError(f"{shown(settings.tasks)}: cannot be searched for now ({error.strerror})") from None
    return blake2b(ascii(facts).encode(), digest_size=16).hexdigest()
