import json
import random

import pytest

from runner.catalog.environment.payload_secrets import MAX_CHARACTERS, MAX_VALUES, may_hold_secrets, payload_secrets
from runner.operations.history.job_masking import JobMask

DECLARED = ["pin", "INPUT_DOOR_CODE"]


@pytest.mark.parametrize(
    ("payload", "secrets"),
    [
        ('{"p\\u0061ssword" : "opensesame", "user": "administrator"}', ["opensesame"]),
        ('{"a": "b", ":token": 12345678, "auth": "short"}', ["12345678"]),
        ('{"token": "opensesame", "token": "closesesame"}', ["closesesame", "opensesame"]),
        ('{"pin": 12, "door-code": "ab"}', ["12", "ab"]),
        ('{"pin": {"digits": 4, "value": "opensesame"}}', ["opensesame"]),
        ('["redis:\\/\\/:opensesame@a/0"]', ["opensesame"]),
        ('"user=me\\npw=opensesame"', ["opensesame"]),
        ('"Uid=me;Pwd=opensesame"', ["opensesame"]),
        ('"https://a/?access_token\\u003dopensesame"', ["opensesame"]),
    ],
)
def test_what_is_secret(payload, secrets):
    assert sorted(payload_secrets(payload, DECLARED)) == secrets


def test_an_ordinary_payload_fails_the_quick_test():
    payload = {"to": "zoë@example.org", "url": "https://a/?page=2", "text": 'a "token"\n', "key_file": "/etc/a.pem"}
    assert not may_hold_secrets(json.dumps(payload), DECLARED)


def test_the_values_are_those_that_listings_mask():
    rng, words = random.Random(3), []

    def made(depth):
        kind = rng.randrange(5 if depth else 2)
        if kind < 2:
            words.append(word := f"word{len(words):05}")
            return rng.choice(["{}", "{}", "https://me:{}@a/", "a?token={}&b", "a?page={}"]).format(word)
        if kind == 2:
            return [made(depth - 1) for _ in range(2)]
        value = {key: made(depth - 1) for key in rng.sample(["a", "b", '":', "api-key", "pin", "token_file"], 2)}
        return value if kind == 3 else json.dumps(value)

    for _ in range(1000):
        words.clear()
        payload = json.dumps(made(3), indent=rng.choice([None, 1]))
        listed, secrets = JobMask((), DECLARED).document(payload), payload_secrets(payload, DECLARED)
        assert [word for word in words if any(word in text for text in secrets)] == [
            word for word in words if word not in listed
        ], payload


def test_the_outermost_values_come_first_up_to_the_limits():
    many = {"tokens": [f"token{n:05}" for n in range(10_000)], "secret": "x" * (MAX_CHARACTERS + 1), "pw": "opensesame"}
    found = payload_secrets(json.dumps(many), ())
    assert found == {"opensesame", *many["tokens"][: MAX_VALUES - 1]}
