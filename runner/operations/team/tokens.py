"""Adds and revokes the named tokens of the dashboard and the API."""

import re
import secrets

from runner.model.audit import Action
from runner.model.errors import NotFound, UserError, WrongUse
from runner.model.text import printable
from runner.model.token import PREFIX, Token, hash_of
from runner.operations.project import Project
from runner.operations.team import audit, caller
from runner.store.team import tokens

_NAME = re.compile(r"\w[\w.@+-]{0,63}")


def add(project: Project, name: str, can_change: bool) -> str:
    """Returns the token itself, which is stored nowhere."""
    if not _NAME.fullmatch(name):
        raise WrongUse("a token's name is up to 64 letters, digits and _ . @ + -; use one such as ci or prometheus")
    if name.casefold() == caller.API.casefold():
        raise WrongUse(f"{caller.API} stands for the token in the state folder; choose another name")
    db, secret = project.state.db, PREFIX + secrets.token_urlsafe(32)
    with db.write():
        for other in tokens.every(db):
            if other.name.casefold() == name.casefold():
                raise UserError(f"there is a token {other.name} already; revoke it first, or choose another name")
        tokens.add(db, Token(name, can_change, hash_of(secret), db.now(), caller.who(project)))
        audit.record(project, Action.ADD_TOKEN, {0: name if can_change else f"{name}, to read only"})
    return secret


def revoke(project: Project, name: str) -> None:
    db = project.state.db
    with db.write():
        if name not in (names := [token.name for token in tokens.every(db)]):
            known = f"the tokens are {', '.join(names[:20])}" if names else "none has been added"
            shown = "of that name (give its name, not the token)" if name.startswith(PREFIX) else printable(name[:80])
            raise NotFound(f"there is no token {shown}; {known}")
        tokens.delete(db, name)
        audit.record(project, Action.REVOKE_TOKEN, {0: name})
