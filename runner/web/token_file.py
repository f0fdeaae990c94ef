"""The token that opens the dashboard, kept in the state folder."""

import os
import secrets

from runner.model.errors import UserError

TOKEN_FILE = "web-token"
_MIN_TOKEN_LENGTH = 20


def load_token(state: str) -> str:
    """Created on first use and then kept, so that bookmarks and Prometheus still work after a restart."""
    path = os.path.join(state, TOKEN_FILE)
    try:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            os.fchmod(file.fileno(), 0o600)
            if not (found := file.read().decode("utf-8-sig", "replace").strip()):
                file.write((found := secrets.token_urlsafe(32)).encode())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; make it usable, since it holds the dashboard's token") from None
    if len(found) < _MIN_TOKEN_LENGTH or not (found.isascii() and found.isprintable()):
        raise UserError(
            f"{path}: a token is one line of {_MIN_TOKEN_LENGTH} or more ASCII characters; delete it for a new one"
        )
    return found
