import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from starlette.responses import Response

from runner.model.settings import Settings
from runner.web import app
from runner.web.auth import AuthMiddleware

_PATHS = [*app._PAGES, *app._READS, "/api/runs/1/output?follow=true", "/static/app.js", "/nothing"]


@pytest.fixture
def cookie(web):
    response = web.stranger.get(web.link)
    web.stranger.cookies.clear()
    return {"cookie": response.headers["set-cookie"].partition(";")[0]}


@pytest.mark.parametrize("headers", [{}, {"authorization": "Bearer"}, {"authorization": b"Bearer wr\xf6ng"}])
def test_only_healthz_answers_without_the_token(web, headers):
    for path in _PATHS:
        assert web.stranger.get(re.sub("{.*}", "1", path), headers=headers).status_code == 401, path
    for path in app._CHANGES:
        assert web.stranger.post(path, json={"all": True}, headers=headers).status_code == 401, path
    assert web.stranger.get("/api/tasks", params={"token": web.token}).status_code == 401
    web.project.until(lambda: web.stranger.get("/healthz").json() == {"ok": True})


def test_the_link_gives_a_cookie_that_is_not_the_token(web, cookie):
    assert web.token not in cookie["cookie"]
    assert web.stranger.get("/", headers=cookie).status_code == 200
    assert web.stranger.get("/", headers={"cookie": cookie["cookie"][:-1]}).status_code == 401
    refused = web.stranger.get(web.link[:-1])
    assert refused.status_code == 401 and "set-cookie" not in refused.headers


@pytest.mark.parametrize("target", ["//example.org", "/\\example.org", "/\t/example.org", "https://example.org"])
def test_logging_in_never_leads_to_another_site(web, target):
    response = web.client.post("/login", data={"token": web.token, "next": target})
    web.client.cookies.clear()
    assert response.headers["location"] == "/"
    assert {"HttpOnly", "SameSite=lax"} <= set(response.headers["set-cookie"].split("; "))


def test_a_change_needs_a_post_from_this_origin(web, cookie):
    web.add("guarded.sh")
    body = {"task": "guarded"}
    for origin in ({}, {"origin": "null"}, {"origin": "http://example.org"}, {"origin": "http://127.0.0.1:1"}):
        assert web.stranger.post("/api/pause", json=body, headers=cookie | origin).status_code == 403
    assert web.client.post("/api/pause", json=body, headers={"origin": "http://example.org"}).status_code == 403
    web.get("/api/pause", 405, **body)
    assert not web.get("/api/tasks/guarded")["paused"]
    assert web.stranger.post("/api/pause", json=body, headers=cookie | {"origin": web.url}).status_code == 200
    assert web.get("/api/tasks/guarded")["paused"]


@pytest.mark.parametrize(
    ("host", "code"),
    [("example.org", 403), ("127.0.0.1.example.org", 403), ("", 403), ("localhost:9", 200), ("[::1]:9", 200)],
)
def test_the_host_header_must_name_this_machine(web, host, code):
    assert web.client.get("/api/tasks", headers={"host": host}).status_code == code


def test_no_address_reaches_a_file(web):
    for path in ("/static/..%2fguard.py", "/static/%2e%2e", f"/api/tasks/{web.project.state}/web-token"):
        assert web.client.get(path).status_code == 404


@pytest.mark.parametrize("prefix", ["", "/tasks"])
def test_a_proxy_may_keep_its_path_or_strip_it(project, serve, prefix):
    project.write("scriptrunner.toml", 'web_url = "https://example.org/tasks/"')
    web, public = serve(), {"host": "example.org"}
    assert web.link == f"https://example.org/tasks/login?token={web.token}"
    login = web.stranger.get(f"{prefix}/login", params={"token": web.token}, headers=public)
    assert login.headers["location"] == "/tasks/"
    cookie, *attributes = login.headers["set-cookie"].split("; ")
    assert {"Secure", "Path=/tasks"} <= set(attributes)
    headers = {"cookie": cookie, "origin": "https://example.org"}  # With the Host that the proxy connects to.
    assert web.stranger.post(f"{prefix}/api/pause", json={"all": True}, headers=headers).status_code == 200
    links = re.findall(r'(?:href|src|action)="(/[^"]*)"', web.stranger.get(f"{prefix}/runs", headers=headers).text)
    assert links and all(link.startswith("/tasks/") for link in links)


@pytest.mark.parametrize(
    ("host", "with_token", "code"),
    [("192.0.2.7:80", False, 401), ("web-1", False, 401), ("example.org", False, 403), ("example.org", True, 204)],
)
def test_beyond_loopback_an_unknown_name_needs_the_token(host, with_token, code):
    guard = AuthMiddleware(Response(status_code=204), Settings("", "", web="0.0.0.0:80", host="web-1"), "t" * 20)
    client = httpx.AsyncClient(transport=httpx.ASGITransport(guard), base_url="http://localhost")
    headers = {"host": host} | ({"authorization": f"Bearer {'t' * 20}"} if with_token else {})
    with ThreadPoolExecutor() as threads:  # Playwright may have a loop running in this one.
        assert threads.submit(asyncio.run, client.get("/", headers=headers)).result().status_code == code


def test_logging_out_ends_that_session_alone(web, cookie):
    other = {"cookie": web.stranger.get(web.link).headers["set-cookie"].partition(";")[0]}
    web.stranger.cookies.clear()
    assert web.stranger.post("/logout", headers=cookie | {"origin": web.url}).status_code == 303
    assert [web.stranger.get("/", headers=each).status_code for each in (cookie, other)] == [401, 200]
    name, _, value = cookie["cookie"].partition("=")
    assert web.stranger.get("/", headers={"cookie": f"{name}=9{value}"}).status_code == 401
