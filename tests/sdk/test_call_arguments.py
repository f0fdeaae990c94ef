"""How a job's payload reaches a `call` task's function."""

import functools
import json
import sys

import pytest

from runner.sdk import call


def passing_on(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, dry=False, **kwargs):
        return function("dry" if dry else "session", *args, **kwargs)

    return wrapper


def plain(user, lang="en"):
    return [user, lang]


def keyword_only(*, user):
    return user


def positional_only(user, lang="en", copies=1, /):
    return [user, lang, copies]


def any_keys(user, **rest):
    return [user, rest]


def reads_context(context, user=None):
    return [user, context.payload]


async def later(user):
    return user


def calls_wrongly(user):
    return plain()


def returns_a_set():
    return {1}


@with_session
def injected(session, user):
    return [session, user]


hidden, hidden_async = passing_on(plain), passing_on(later)
cached, bound = functools.lru_cache(plain), functools.partial(plain, lang="de")


@pytest.fixture
def perform(tmp_path, monkeypatch):
    """Gives the job's result, or the message with which it failed for good."""
    report, payload_file = tmp_path / "report", tmp_path / "payload"
    monkeypatch.setitem(sys.modules, "these", sys.modules[__name__])
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "argv", sys.argv[:])

    def run(name, payload, trigger="posted", kwargs=None, **variables):
        payload_file.write_text(json.dumps(payload))
        report.write_text("")
        given = {"TASK_REPORT": report, "TASK_PAYLOAD_FILE": payload_file, "TASK_TRIGGER": trigger, "TASK_INPUTS": ""}
        for variable, value in (given | variables).items():
            monkeypatch.setenv(variable, str(value))
        try:
            call.main(f"these:{name}", json.dumps(kwargs or {}), str(tmp_path))
        except SystemExit as refusal:
            assert report.read_text() == "retry=false\n"
            return refusal.code
        except TypeError:
            assert report.read_text() == ""
            raise
        return json.loads(report.read_text().removeprefix("result=") or "null")

    return run


@pytest.mark.parametrize(
    ("name", "payload", "result"),
    [
        ("plain", {"user": 7}, [7, "en"]),
        ("keyword_only", {"user": 7}, 7),
        ("positional_only", {"user": 7, "copies": 2}, [7, "en", 2]),
        ("any_keys", {"user": 7, "a b": 1}, [7, {"a b": 1}]),
        ("reads_context", {"user": 7, "context": 1, "x": 2}, [7, {"user": 7, "context": 1, "x": 2}]),
        ("reads_context", [1], [None, [1]]),
        ("later", {"user": 7}, 7),
        ("injected", {"user": 7}, ["session", 7]),
        ("injected", {"user": 7, "dry": True}, ["dry", 7]),
        ("hidden", {"user": 7}, [7, "en"]),
        ("cached", {"user": 7}, [7, "en"]),
        ("bound", {"user": 7}, [7, "de"]),
        ("returns_a_set", None, None),
    ],
)
def test_keys_fill_parameters(perform, name, payload, result):
    assert perform(name, payload) == result


@pytest.mark.parametrize(
    ("name", "payload", "cause"),
    [
        ("plain", {"usr": 7}, "no parameter for the payload's 'usr'; it takes 'user', 'lang'"),
        ("plain", None, "it needs 'user'"),
        ("plain", 7, "the payload is a number"),
        ("returns_a_set", "", "the payload is a string"),
        ("keyword_only", {}, "it needs 'user'"),
        ("positional_only", {"copies": 2}, "it needs 'user'"),
        ("later", {"user": 7, "x": 1}, "'x'"),
        ("injected", {}, "missing 1 required positional argument: 'user'"),
        ("injected", {"user": 7, "x": 1}, "'x'"),
        ("injected", {"user": 7, "session": 1}, "'session'"),
        ("hidden", {"user": 7, "x": 1}, "unexpected keyword argument 'x'"),
        ("hidden_async", {}, "'user'"),
        ("cached", {}, "'user'"),
    ],
)
def test_a_payload_that_does_not_fit_fails_for_good(perform, name, payload, cause):
    assert cause in perform(name, payload)


def test_a_functions_own_type_error_is_retried_as_usual(perform):
    with pytest.raises(TypeError, match="missing 1 required"):
        perform("calls_wrongly", {"user": 7})


def test_kwargs_win_and_must_fit_too(perform):
    assert perform("plain", {"user": 7, "lang": "fr"}, kwargs={"lang": "de"}) == [7, "de"]
    assert "'lng' in its kwargs" in perform("plain", {"user": 7}, kwargs={"lng": "de"})


def test_only_a_posted_job_must_use_all_its_payload(perform):
    assert perform("plain", {"user": 7, "rows": 3}, "after") == [7, "en"]
    assert perform("any_keys", {"user": 7, "rows": 3}, "after") == [7, {"rows": 3}]
    assert perform("hidden", {"rows": 3}, "after", {"user": 7}) == [7, "en"]
    assert perform("plain", [1], "manual", {"user": 7}) == [7, "en"]
    assert perform("plain", {"file": "/in/a"}, kwargs={"user": 7}, TASK_FILE="/in/a") == [7, "en"]


def test_inputs_come_with_their_types_and_defaults(perform):
    inputs = {"TASK_INPUTS": "user:int lang:text", "INPUT_USER": "7", "INPUT_LANG": "de"}
    assert (
        perform("plain", {"user": "7"}, **inputs) == perform("hidden", {"user": "7"}, "manual", **inputs) == [7, "de"]
    )
