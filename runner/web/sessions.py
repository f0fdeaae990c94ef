"""The values of the login cookie. Each is signed with the state folder's token, so hosts that share it accept them."""

import hmac
import secrets
import time
from typing import NamedTuple

LIFETIME_S = 30 * 86_400


class Session(NamedTuple):
    id: str
    expires_at: int
    token_hash: str  # That of the named token with which it began, if it began with one.


class Sessions:
    def __init__(self, token: str) -> None:
        self._key = token.encode()

    def begin(self, token_hash: str) -> str:
        return self._signed(f"{secrets.token_hex(16)}-{(int(time.time()) + LIFETIME_S) * 1000}-{token_hash}")

    def read(self, cookie: str) -> Session | None:
        """None if it is forged or has expired. Only the database knows whether it was logged out or revoked."""
        text = cookie.partition(".")[0]
        if not (cookie.isascii() and hmac.compare_digest(cookie, self._signed(text))):
            return None
        id, expires_at, token_hash = text.split("-")
        return Session(id, int(expires_at), token_hash) if int(expires_at) > time.time() * 1000 else None

    def _signed(self, text: str) -> str:
        return f"{text}.{hmac.new(self._key, f'login {text}'.encode(), 'sha256').hexdigest()}"
