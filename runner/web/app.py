"""The routes."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from runner.model.errors import NotFound, StoreUnavailable, UserError, WrongUse
from runner.model.settings import Settings
from runner.operations.project import Project
from runner.web import health, hooks, job_waits, params, rendering
from runner.web.api import actions, job_actions, metrics, pipelines, queries
from runner.web.auth import AuthMiddleware, base_path, token_of
from runner.web.db_executor import DbExecutor
from runner.web.pages import input_form, project_pages, queue_pages, run_pages, task_pages
from runner.web.params import Params
from runner.web.server_process import FAULT

Handler = Callable[[Project, Params], Response]
Endpoint = Callable[[Request], Awaitable[Response]]

_PAGES = {
    "/": task_pages.overview,
    "/task": task_pages.task,
    "/start": task_pages.start,
    "/pipelines/{id}": run_pages.pipeline,
    "/runs": run_pages.run_list,
    "/runs/{id}": run_pages.run,
    "/timeline": task_pages.timeline,
    "/queue": queue_pages.queue,
    "/queue/{id}": queue_pages.job,
    "/audit": project_pages.audit_log,
    "/hosts": project_pages.hosts,
}
_READS = {
    "/api/tasks": queries.tasks,
    "/api/tasks/{task:path}": queries.task,
    "/api/runs": queries.runs,
    "/api/runs/{id}": queries.run,
    "/api/logs": queries.matching_lines,
    "/api/pipelines/{id}": pipelines.pipeline,
    "/api/jobs": queries.job_list,
    "/api/queues": queries.queues,
    "/api/hosts": queries.hosts,
    "/api/audit": queries.audit_log,
    "/metrics": metrics.exposition,
}
_CHANGES: dict[str, Handler] = {
    "/api/run": actions.run,
    "/api/run/form": input_form.submit,
    "/api/rerun": actions.rerun,
    "/api/backfill": actions.backfill,
    "/api/stop": actions.stop,
    "/api/restart": actions.restart_task,
    "/api/pause": actions.pause,
    "/api/resume": actions.resume,
    "/api/jobs": actions.post,
    "/api/jobs/retry": job_actions.retry,
    "/api/jobs/cancel": job_actions.cancel,
}
_STATUS = {WrongUse: 400, NotFound: 404, StoreUnavailable: 503, UserError: 409}
_FOLLOW_INTERVAL_S = 0.2


def _query_params(request: Request) -> Params:
    found = Params({name: value for name, value in request.query_params.items() if value} | request.path_params)
    found.token = token_of(request)
    return found


def application(settings: Settings, token: str) -> ASGIApp:
    base, executor = base_path(settings), DbExecutor(settings)
    searcher = DbExecutor(settings)  # A search for a text can take seconds, which no other request should wait for.

    def read(answer: Handler) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            reader = searcher if request.query_params.get("grep") else executor
            return await reader.read(lambda project: answer(project, _query_params(request)))

        return endpoint

    def change(act: Handler) -> Endpoint:
        async def endpoint(request: Request) -> Response:
            if request.query_params:
                raise WrongUse("a POST takes its fields as a JSON body, not in the query")
            given, name = Params.from_json(await params.body(request)), token_of(request).name
            actor = searcher if given.fields.get("grep") else executor
            return await actor.change(lambda project: act(project._replace(token_name=name), given))

        return endpoint

    async def output(request: Request) -> Response:
        params = _query_params(request)
        tail = await executor.read(lambda project: queries.output_tail(project, params))

        async def new_output() -> bytes:
            return await executor.read(lambda _: b"".join(chunk.data for chunk in tail.read()))

        async def followed(first: bytes) -> AsyncIterator[bytes]:
            yield first
            while not tail.ended:
                await asyncio.sleep(_FOLLOW_INTERVAL_S)
                yield await new_output()

        start = tail.offset
        data = await new_output()
        if params.flag("follow"):
            return StreamingResponse(followed(data), headers={"x-accel-buffering": "no"}, media_type="text/plain")
        headers = {"x-offset": str(start), "x-next-offset": str(tail.offset), "x-run-status": tail.run.status}
        return Response(data, headers=headers, media_type="text/plain")

    async def job(request: Request) -> Response:
        params = _query_params(request)
        params.only("id", "wait")
        if wait_ms := job_waits.wait_of(params):
            await job_waits.await_end(executor, request, params.number("id") or 0, wait_ms)
        return await executor.read(lambda project: queries.job(project, params))

    async def healthz(request: Request) -> Response:
        is_healthy = health.engine_is_healthy(settings)
        return JSONResponse({"ok": is_healthy}, 200 if is_healthy else 503)

    async def refuse(request: Request, error: Exception) -> Response:
        if isinstance(error, UserError):
            status = next(status for kind, status in _STATUS.items() if isinstance(error, kind))
            return rendering.refusal(request, base, status, str(error))
        if isinstance(error, HTTPException):
            message = {404: "there is nothing at this address", 405: f"this address takes no {request.method}"}
            response = rendering.refusal(request, base, error.status_code, message.get(error.status_code, error.detail))
            response.headers.update(error.headers or {})
            return response
        if not isinstance(error, ClientDisconnect):
            place = traceback.extract_tb(error.__traceback__)[-1]
            print(f"{FAULT}internal error in the dashboard, at {place.filename}:{place.lineno}: {error!r}", flush=True)
        return rendering.refusal(request, base, 500, "internal error; the runner's log has the details")

    gzip = [Middleware(GZipMiddleware, minimum_size=2000, compresslevel=1)]
    app = Starlette(
        routes=[
            *(Route(path, change(act), methods=["POST"]) for path, act in _CHANGES.items()),
            *(Route(path, read(answer), middleware=gzip) for path, answer in (_PAGES | _READS).items()),
            Route("/api/jobs/{id}", job, middleware=gzip),
            Route("/api/runs/{id}/output", output),
            Route("/hooks/{task:path}", partial(hooks.receive, executor), methods=["POST"]),
            Route("/healthz", healthz),
            Route("/static/{name}", rendering.static, middleware=gzip),
        ],
        exception_handlers=dict.fromkeys((UserError, HTTPException, Exception), refuse),
    )
    app.router.redirect_slashes = False  # Its redirects would lose a proxy's path prefix.
    return AuthMiddleware(app, settings, token)
