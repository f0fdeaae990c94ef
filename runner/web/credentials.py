"""Finds the token that a secret or a session stands for. Nothing is cached, so that revoking holds at once."""

import hmac
from collections.abc import Callable
from typing import TypeVar

from starlette.exceptions import HTTPException

from runner.model.errors import StoreUnavailable
from runner.model.settings import Settings
from runner.model.token import PREFIX, Token, hash_of
from runner.operations.team import caller
from runner.store.backends.database import Database
from runner.store.team import tokens
from runner.web.db_executor import DbExecutor
from runner.web.sessions import Session

T = TypeVar("T")

STATE_FOLDER_TOKEN = Token(caller.API)


class Credentials:
    def __init__(self, settings: Settings, secret: str) -> None:
        self._secret = secret.encode()
        self._executor = DbExecutor(settings)  # Its own, so that a check never waits for a slow page.

    async def of_secret(self, secret: str) -> Token | None:
        if hmac.compare_digest(secret.encode(errors="replace"), self._secret):
            return STATE_FOLDER_TOKEN
        return await self.of_hash(hash_of(secret)) if secret.startswith(PREFIX) else None

    async def of_hash(self, hash: str) -> Token | None:
        return await self._with_database(lambda db: tokens.with_hash(db, hash))

    async def of_session(self, session: Session) -> Token | None:
        def look_up(db: Database) -> Token | None:
            if tokens.is_logged_out(db, session.id):
                return None
            return tokens.with_hash(db, session.token_hash) if session.token_hash else STATE_FOLDER_TOKEN

        return await self._with_database(look_up)

    async def log_out(self, session: Session) -> None:
        def store(db: Database) -> None:
            with db.transaction():
                tokens.log_out(db, session.id, session.expires_at)

        await self._with_database(store)

    async def _with_database(self, work: Callable[[Database], T]) -> T:
        try:
            return await self._executor.change(lambda project: work(project.state.db))
        except StoreUnavailable:
            # Its message names the database, and the client has not been let in yet.
            raise HTTPException(503, "the database is out of reach, and it holds the tokens; try again") from None
