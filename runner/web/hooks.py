"""`POST /hooks/TASK`. The dashboard's token does not open these routes, and a task's secret opens no other."""

import hmac
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from runner.model.job import JobState
from runner.model.json_text import MAX_JSON_BYTES
from runner.model.task import Task
from runner.operations import webhooks
from runner.web import job_waits, params
from runner.web.api.queries import answer
from runner.web.db_executor import DbExecutor

# Any answer but a success must make `curl --fail` fail. `curl --retry` would repeat a 500, and with it the job.
_FAILED, _UNFINISHED = 424, 504
_REFUSED = (
    "there is no hook of this name, or the secret is wrong; send the value of the task's @webhook variable as "
    "`Authorization: Bearer SECRET` or `X-Gitlab-Token`, or sign the body with it as `X-Hub-Signature-256`"
)


async def receive(executor: DbExecutor, request: Request) -> Response:
    task, body = await _authenticated(executor, request)
    query = params.Params(request.query_params)
    query.only("wait")
    wait_ms = job_waits.wait_of(query)
    if request.headers.get("x-github-event") == "ping":  # GitHub sends one when the hook is set up.
        return answer({"task": task.spec.name, "message": "the hook works; a ping starts no job"})
    posted = await executor.change(lambda project: webhooks.deliver(project, task, body, request.headers))
    if wait_ms is None:
        return answer(posted._asdict(), 200 if posted.duplicate else 201)
    await job_waits.await_end(executor, request, posted.id, wait_ms)
    outcome = await executor.read(lambda project: webhooks.outcome(project, posted.id))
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
