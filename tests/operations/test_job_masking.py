"""Payloads and cursors are masked where they are shown, and nowhere else."""

import json
import random
from contextlib import closing

import pytest

from runner.model.job import Job
from runner.model.secrets import secret_texts
from runner.operations.history.job_masking import JobMask
from tests.web.served import Served

SECRET = 'c0rrect "hörse"\\battery'
MASK = JobMask(secret_texts([("DB_PASSWORD", SECRET), ("PIN", "4711")], ["PIN"]), ["PIN"])


def shown(**fields):
    return MASK.job(Job(1, 1, "posted", "ready", 0, 0, **fields))


@pytest.mark.parametrize(
    ("payload", "result"),
    [
        ('{"user": 7,  "price": 1.10000000000000000001}', None),
        ('{"max_tokens": 500, "auth": true, "token": null, "password": "", "key_file": "/etc/a.pem"}', None),
        ('["token", ":", "page=2"]', None),
        ('{"password": "abc", "to": "me"}', '{"password": "***", "to": "me"}'),
        ('{"X-Api-Key" : 12345678, "PIN": "1"}', '{"X-Api-Key" : "***", "PIN": "***"}'),
        ('{"p\\u0061ssword": "abc"}', '{"p\\u0061ssword": "***"}'),
        ('{"auth": {"a": ["x", {"b": "y"}], "c": "z"}, "d": "w"}',
         '{"auth": {"a": ["***", {"b": "***"}], "c": "***"}, "d": "w"}'),
        ('{"password":":x"}', '{"password":"***"}'),
        ('["a\\ntoken\\u003dabc"]', '["a\\ntoken=***"]'),
        ('["{\\u0022p\\\\u0061ss\\u0022: \\u0022a\\u0022}"]', '["{\\"p\\\\u0061ss\\": \\"***\\"}"]'),
        ('[{"token": "a"}, "b"]', '[{"token": "***"}, "b"]'),
        ('[4711, 147110, "4711"]', '["***", 147110, "***"]'),
        ('["redis:\\/\\/:pw@a/0", "me@b"]', '["redis://***@a/0", "me@b"]'),
        (f'"https://aws:{"x" * 900}@host/"', '"https://***@host/"'),
        ('"https://a/?access_token=abc&page=2"', '"https://a/?access_token=***&page=2"'),
        ('{"body": "{\\"secret\\": \\"a\\"}"}', '{"body": "{\\"secret\\": \\"***\\"}"}'),
    ],
)  # fmt: skip
def test_a_payload_loses_its_secrets_and_nothing_else(payload, result):
    assert shown(payload=payload).payload == (result or payload)


@pytest.mark.parametrize(
    ("cursor", "result"),
    [
        ("page 2", "page 2"),
        (f"after {SECRET}", "after ***"),
        ('json:{"page": 2, "token": "abc"}', 'json:{"page": 2, "token": "***"}'),
        ('{"token": "abc"}', '{"token": "***"}'),
        ("[postgres://app:pw@db/shop", "[postgres://***@db/shop"),
    ],
)
def test_a_cursor_loses_its_secrets(cursor, result):
    assert shown(cursor=cursor).cursor == result


def test_any_payload_stays_json_of_the_same_shape():
    rng = random.Random(12)

    def made(depth, hidden):
        """A value, and what should be shown of it."""
        kind = rng.randrange(5 if depth else 3)
        if kind == 0:
            return (value := rng.choice([None, True, 7, -1.5])), value
        if kind in (1, 2):
            noise = "".join(rng.choices('"\\{}[],: é\n', k=rng.randrange(4)))
            value, result = (f"a{noise}", f"a{noise}") if kind == 1 else (f"a{noise}{SECRET}", f"a{noise}***")
            return value, "***" if hidden else result
        if kind == 3:
            pairs = [made(depth - 1, hidden) for _ in range(rng.randrange(4))]
            return [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        pairs = {key: made(depth - 1, hidden or key == "token") for key in rng.sample(["a", '":', "token", "]"], 2)}
        return tuple({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))

    for _ in range(2000):
        value, result = made(4, False)
        text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        assert json.loads(shown(payload=text).payload) == result, text


def test_every_view_is_masked_and_the_run_gets_the_real_values(project):
    project.write(".env", "DB_PASSWORD=dotenv-sesame\n")
    project.write("_more.env", "API_TOKEN=envfile-sesame\n")
    script = project.shell(
        "sync.sh",
        f"@queue @retries 0 @envFile {project.tasks}/_more.env @env APP_SECRET=header-sesame",
        'cat "$TASK_PAYLOAD_FILE" > "$OUT/got"; echo "cursor=at $DB_PASSWORD" >> "$TASK_REPORT"; exit 1',
    )
    project.env["RUNNER_TOKEN"] = "runner-sesame"
    # The list cuts a payload at 60 characters, which is inside the first secret.
    words = ["." * 42 + "dotenv-sesame", "envfile-sesame", "header-sesame", "runner-sesame", "ftp://a:url-sesame@b"]
    payload = json.dumps({"a": words, "password": "key-sesame"})
    served = Served(project)
    id = project.json("post", "sync", "--payload", payload)["id"]
    project.await_runs("sync", "failed")
    assert (project.out / "got").read_text() == payload

    job = project.json("jobs", "show", id)
    assert job["cursor"] == "at ***"
    assert job["payload"] == {"a": ["." * 42 + "***", "***", "***", "***", "ftp://***@b"], "password": "***"}
    texts = [project.cli(*args).stdout for args in (["jobs"], ["jobs", "--json"], ["jobs", "show", id])]
    with closing(served):
        texts += [served.client.get(path).raise_for_status().text for path in ("/queue", f"/queue/{id}", "/api/jobs")]
    assert [text for text in texts if "sesame" in text or ".dotenv" in text or "." * 42 + "***" not in text] == []

    served.runner.stop()
    script.unlink()
    assert project.json("jobs", "show", id)["cursor"] == "at ***"


@pytest.mark.parametrize("key", ["token", "user_token", "token_user", "to.en"])
@pytest.mark.parametrize("place", [0, 1500, 3000])
def test_one_secret_among_thousands_of_like_payloads_is_masked(key, place):
    payloads = ['{"user": 7, "to.en": "", "oken": ""}'] * 3000
    payloads.insert(place, f'{{"user": 7, "{key}" : "hunter2hunter2"}}')
    assert ("hunter2" in JobMask([]).documents(payloads)[place]) == (key == "to.en")
