"""Named tokens, and the dashboard's sessions that were logged out."""

from runner.model.token import Token
from runner.store.backends.database import Database, Row

_SELECT = f"SELECT {', '.join(Token._fields)} FROM tokens"


def _token(row: Row) -> Token:
    name, can_change, *rest = row
    return Token(name, bool(can_change), *rest)


def every(db: Database) -> list[Token]:
    return list(map(_token, db.all(f"{_SELECT} ORDER BY name")))


def with_hash(db: Database, hash: str) -> Token | None:
    return next(map(_token, db.all(f"{_SELECT} WHERE hash = ?", (hash,))), None)


def add(db: Database, token: Token) -> None:
    db.insert("tokens", Token._fields, [(token.name, int(token.can_change), *token[2:])])


def delete(db: Database, name: str) -> None:
    db.run("DELETE FROM tokens WHERE name = ?", (name,))


def is_logged_out(db: Database, session: str) -> bool:
    return bool(db.all("SELECT 1 FROM logouts WHERE session = ?", (session,)))


def log_out(db: Database, session: str, expires_at: int) -> None:
    """It is remembered until it would have expired anyway."""
    db.run("DELETE FROM logouts WHERE expires_at < ?", (db.now(),))
    db.insert("logouts", ("session", "expires_at"), [(session, expires_at)], "ON CONFLICT DO NOTHING")
