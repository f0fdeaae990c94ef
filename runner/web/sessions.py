"""The values of the login cookie. Each is signed with the token, so hosts that share a token accept each other's."""

import hmac
import os
import secrets
import time

from starlette.exceptions import HTTPException

LIFETIME_S = 30 * 86_400
_ENDED_FOLDER = "web-logouts"  # In the state folder. It has an empty file for each session that was logged out.


class Sessions:
    def __init__(self, state: str, token: str) -> None:
        self._ended, self._key = os.path.join(state, _ENDED_FOLDER), token.encode()

    def begin(self) -> str:
        return self._signed(f"{int(time.time()) + LIFETIME_S}-{secrets.token_hex(16)}")

    def is_valid(self, cookie: str) -> bool:
        id = cookie.partition(".")[0]
        if not (cookie.isascii() and hmac.compare_digest(cookie, self._signed(id))):
            return False
        return not (_has_expired(id) or os.path.exists(os.path.join(self._ended, id)))

    def end(self, cookie: str) -> None:
        if not self.is_valid(cookie):
            return
        try:
            os.makedirs(self._ended, 0o700, exist_ok=True)
            for id in filter(_has_expired, os.listdir(self._ended)):
                os.remove(os.path.join(self._ended, id))
            open(os.path.join(self._ended, cookie.partition(".")[0]), "w").close()
        except OSError as error:
            raise HTTPException(503, f"still logged in: {self._ended}: {error.strerror}; make it writable") from None

    def _signed(self, id: str) -> str:
        return f"{id}.{hmac.new(self._key, f'session {id}'.encode(), 'sha256').hexdigest()}"


def _has_expired(id: str) -> bool:
    expiry = id.partition("-")[0]
    return expiry.isdecimal() and int(expiry) < time.time()
