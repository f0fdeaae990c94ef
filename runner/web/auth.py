"""Authentication and security headers. This middleware wraps every route, so that none can be left open."""

import hmac
from contextlib import suppress
from ipaddress import ip_address
from socket import gethostname
from urllib.parse import parse_qs, unquote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from runner.model.settings import Settings
from runner.model.token import Token
from runner.web import params, rendering, sessions
from runner.web.credentials import Credentials
from runner.web.server_process import TOKEN_FILE, host_and_port

_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' '{rendering.STYLE_HASH}'; img-src data:; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def base_path(settings: Settings) -> str:
    return urlsplit(settings.web_url).path.rstrip("/")


def token_of(request: Request) -> Token:
    """The one that the request was admitted with."""
    token: Token = request.scope["token"]
    return token


def _name_in(host: str) -> str:
    return (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()


class _AccessLost(BaseException):
    """It is no Exception, so that the application does not report it as a fault."""


class AuthMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings, token: str) -> None:
        self._app, self._credentials, self._base = app, Credentials(settings, token), base_path(settings)
        public, bound = urlsplit(settings.web_url.lower()), host_and_port(settings)[0].lower()
        default_port = ":443" if public.scheme == "https" else ":80"
        self._public_origin = f"{public.scheme}://{public.netloc}".removesuffix(default_port)
        self._public_name = public.hostname
        self._local = bound in ("localhost", "::1") or bound.startswith("127.")
        self._names = {"localhost", bound, public.hostname}
        if not self._local:
            self._names |= {gethostname().lower(), settings.host.lower()}
        # The cookie does not reveal the token. Its name is unique, since all ports of a host share their cookies.
        self._sessions = sessions.Sessions(token)
        self._cookie = f"scriptrunner-{hmac.new(token.encode(), b'name', 'sha256').hexdigest()[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            elif message.get("more_body") and await self._has_lost_access(request):
                raise _AccessLost
            await send(message)

        # A proxy may keep the base path in the request, or strip it.
        if f"{scope['path']}/".startswith(f"{unquote(self._base)}/"):
            scope["path"] = scope["path"].removeprefix(unquote(self._base)) or "/"
        request = Request(scope, receive)
        try:
            answer = await self._admit(request)
        except HTTPException as error:
            answer = rendering.refusal(request, self._base, error.status_code, error.detail, admitted=False)
        except ClientDisconnect:
            return
        with suppress(_AccessLost):
            await answer(scope, receive, send_with_headers)

    async def _has_lost_access(self, request: Request) -> bool:
        """A response that follows a run's output stays open, and must not outlast its token."""
        token = request.scope.get("token")
        try:
            return bool(token and token.hash and not await self._credentials.of_hash(token.hash))
        except HTTPException:
            return True

    async def _admit(self, request: Request) -> ASGIApp:
        path = request.scope["path"]
        if path == "/healthz" or path.startswith("/hooks/"):  # Each hook checks a secret of its own.
            return self._app
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        token = await self._credentials.of_secret(given.strip()) if scheme.lower() == "bearer" else None
        has_token, is_change = token is not None, request.method not in ("GET", "HEAD")
        self._check_host(request, has_token)
        if is_change:
            self._check_origin(request, has_token)
        if path == "/login":
            return await self._log_in(request)
        session = self._sessions.read(request.cookies.get(self._cookie, ""))
        if session and path.startswith("/static/"):  # The page that reports a lost database needs these too.
            return self._app
        if session and not token:
            token = await self._credentials.of_session(session)
        if not token:
            sources = f"use one from `scriptrunner token add`, or that in {TOKEN_FILE} in the state folder"
            raise HTTPException(401, f"send `Authorization: Bearer TOKEN`; {sources}")
        if path == "/logout" and request.method == "POST":
            if session:
                await self._credentials.log_out(session)
            return self._with_session(request, "/", "")
        if is_change and not token.can_change:
            raise HTTPException(403, f"the token {token.name} may only read; use one that was added without --read")
        request.scope["token"] = token
        return self._app

    def _check_host(self, request: Request, has_token: bool) -> None:
        """Prevents DNS rebinding. That needs a host name, and lacks the token, so IP addresses and tokens may pass."""
        name = _name_in(request.headers.get("host", ""))
        try:
            known = ip_address(name).is_loopback or not self._local
        except ValueError:
            known = False
        if not (known or (name and name in self._names) or (has_token and not self._local)):
            raise HTTPException(
                403, f"this dashboard is not known as {name[:100]}; set `web_url` to the address in use"
            )

    def _check_origin(self, request: Request, has_token: bool) -> None:
        origin, host = request.headers.get("origin", "").lower(), request.headers.get("host", "").lower()
        own = {f"http://{host}", f"https://{host}"} | ({self._public_origin} if self._public_name else set())
        if origin and origin not in own:
            raise HTTPException(
                403, f"a page at {origin[:100]} may change nothing here; if it is this one, set `web_url`"
            )
        if not (origin or has_token) and self._cookie in request.cookies:
            raise HTTPException(403, "a change needs an Origin header, or the token as `Authorization: Bearer TOKEN`")

    async def _log_in(self, request: Request) -> Response:
        query = request.scope["query_string"].decode(errors="replace")
        form = await params.body(request, 10_000) if request.method == "POST" else query
        fields = {name: values[0] for name, values in parse_qs(form).items()}
        target = fields.get("next", "")
        if not target.startswith("/") or target[1:2] in ("/", "\\") or not target.isprintable():
            target = "/"
        if not (token := await self._credentials.of_secret(fields.get("token", "").strip())):
            return rendering.login_page(self._base, target, wrong="token" in fields)
        return self._with_session(request, target, self._sessions.begin(token.hash))

    def _with_session(self, request: Request, target: str, session: str) -> Response:
        response = RedirectResponse(self._base + target, 303)
        is_public = _name_in(request.headers["host"]) == self._public_name or "x-forwarded-for" in request.headers
        response.set_cookie(
            self._cookie,
            session,
            max_age=sessions.LIFETIME_S if session else 0,
            path=self._base or "/",
            secure=is_public and self._public_origin.startswith("https:"),
            httponly=True,
            samesite="lax",
        )
        return response
