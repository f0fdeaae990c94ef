"""Whether this host's engine is doing its work."""

import os
import time

from runner.model.settings import Settings
from runner.store.state import HEARTBEAT_FILE

_MAX_AGE_S = 10  # The engine touches the file once a second, as long as it can use the database.


def engine_is_healthy(settings: Settings) -> bool:
    try:
        return abs(time.time() - os.stat(os.path.join(settings.state, HEARTBEAT_FILE)).st_mtime) < _MAX_AGE_S
    except OSError:
        return False
