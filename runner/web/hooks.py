"""`POST /hooks/TASK`. The dashboard's token does not open these routes, and a task's secret opens no other."""

import asyncio
import hmac
import time
from collections.abc import Callable
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runner.model.errors import StoreUnavailable, WrongUse
from runner.model.job import JobState
from runner.model.json_text import MAX_JSON_BYTES
from runner.model.task import Task
from runner.operations import webhooks
from runner.operations.documents import Document
from runner.schedule.durations import format_duration, parse_duration
from runner.web import params
from runner.web.api.queries import answer
from runner.web.db_executor import DbExecutor

MAX_WAIT_MS = 3_600_000
POLL_INTERVALS_S = (0.02, 0.5)  # A wait looks at its job less often as it goes on.

# Any answer but a success must make `curl --fail` fail. `curl --retry` would repeat a 500, and with it the job.
_FAILED, _UNFINISHED = 424, 504
_REFUSED = (
    "there is no hook of this name, or the secret is wrong; send the value of the task's @webhook variable as "
    "`Authorization: Bearer SECRET` or `X-Gitlab-Token`, or sign the body with it as `X-Hub-Signature-256`"
)


async def receive(executor: DbExecutor, request: Request) -> Response:
    task, body = await _authenticated(executor, request)
    wait_ms = _wait_of(request)
    if request.headers.get("x-github-event") == "ping":  # GitHub sends one when the hook is set up.
        return answer({"task": task.spec.name, "message": "the hook works; a ping starts no job"})
    posted = await executor.change(lambda project: webhooks.deliver(project, task, body, request.headers))
    if wait_ms is None:
        return answer(posted._asdict(), 200 if posted.duplicate else 201)
    outcome = await _await_outcome(executor, request, posted.id, wait_ms)
    statuses = {JobState.SUCCEEDED: 200, JobState.FAILED: _FAILED, JobState.CANCELLED: _FAILED}
    return answer(posted._asdict() | outcome, statuses.get(outcome["status"], _UNFINISHED))


async def _authenticated(executor: DbExecutor, request: Request) -> tuple[Task, bytes]:
    """Whether the task exists makes no difference to any refusal. A token is checked before the body is read."""

    async def opened_by(is_proof_of: Callable[[bytes], bool]) -> Task | None:
        return await executor.read(
            lambda project: webhooks.opened_by(project, request.path_params["task"], is_proof_of)
        )

    params.check_length(int(request.headers.get("content-length", 0)), MAX_JSON_BYTES)
    tokens = _tokens(request.headers)
    if tokens and (task := await opened_by(lambda secret: any(hmac.compare_digest(token, secret) for token in tokens))):
        return task, await params.raw_body(request, MAX_JSON_BYTES)
    if signature := request.headers.get("x-hub-signature-256", "").encode("latin-1"):
        body = await params.raw_body(request, MAX_JSON_BYTES)
        if task := await opened_by(lambda secret: hmac.compare_digest(signature, _github_signature(secret, body))):
            return task, body
    raise HTTPException(401, _REFUSED)


def _tokens(headers: Headers) -> list[bytes]:
    """As the bytes that were sent."""
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    given = [bearer if scheme.lower() == "bearer" else "", headers.get("x-gitlab-token", "")]
    return [token.encode("latin-1").strip() for token in given if token]


def _github_signature(secret: bytes, body: bytes) -> bytes:
    return b"sha256=" + hmac.new(secret, body, "sha256").hexdigest().encode()


def _wait_of(request: Request) -> int | None:
    query = params.Params(request.query_params)
    query.only("wait")
    if (text := query.text("wait")) is None:
        return None
    try:
        wait_ms = parse_duration(text)
    except ValueError as error:
        raise WrongUse(f"wait: {error}") from None
    if wait_ms > MAX_WAIT_MS:
        raise WrongUse(f"wait: the limit is {format_duration(MAX_WAIT_MS)}; give a shorter one")
    return wait_ms


async def _await_outcome(executor: DbExecutor, request: Request, job: int, wait_ms: int) -> Document:
    began, (shortest_s, longest_s) = time.monotonic(), POLL_INTERVALS_S
    while (waited := time.monotonic() - began) < wait_ms / 1000 and not await request.is_disconnected():
        with suppress(StoreUnavailable):  # The job is stored, so an error would make the sender repeat it needlessly.
            if await executor.read(lambda project: webhooks.has_ended(project, job)):
                break
        await asyncio.sleep(min(max(waited / 10, shortest_s), longest_s))
    return await executor.read(lambda project: webhooks.outcome(project, job))
