"""A token for the dashboard and the API."""

from typing import NamedTuple

from runner.model.hashes import sha256

PREFIX = "srt_"  # Named tokens start with it, so that secret scanners can tell them, and other text needs no lookup.


class Token(NamedTuple):
    name: str
    can_change: bool = True
    hash: str = ""  # Empty for the token in the state folder, which is not in the database.
    added_at: int = 0
    added_by: str = ""


def hash_of(secret: str) -> str:
    """A token is 256 random bits, so a salt or a slow hash would add nothing."""
    return sha256(secret.encode(errors="replace")).hexdigest()
