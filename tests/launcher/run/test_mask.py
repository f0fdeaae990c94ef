import itertools
import json
import random
import re
import shlex
import subprocess
from urllib.parse import quote, quote_plus

import pytest

from runner.launcher.run.mask import Mask, mask_for
from runner.model.secrets import has_secret_name


def masked(text, declared=(), **variables):
    return mask_for(frozenset(variables.items()), frozenset(), declared).text(text.encode())


@pytest.mark.parametrize(
    "name",
    [
        "DB_PASSWORD",
        "PGPASSWORD",
        "MYSQL_PWD",
        "DBPASS",
        "APP_KEY",
        "api_key",
        "SECRET_KEY_BASE",
        "GH_TOKEN",
        "SENTRY_DSN",
        "APIKEY",
    ],
)
def test_secret_names(name):
    assert has_secret_name(name)


@pytest.mark.parametrize(
    "name",
    [
        "PWD",
        "OLDPWD",
        "PASSWORD_FILE",
        "TOKEN_PATH",
        "KEY_DIR",
        "SSH_AUTH_SOCK",
        "SSH_ASKPASS",
        "BYPASS",
        "PASSENGER_ROOT",
        "AUTHOR",
        "KEYMAP",
    ],
)
def test_other_names(name):
    assert not has_secret_name(name)


def test_a_short_value_is_masked_only_if_it_is_declared():
    assert masked("seven77", DB_PASSWORD="seven77") == "seven77"
    assert masked("seven77", ("DB_PASSWORD",), DB_PASSWORD="seven77") == "***"


def test_each_line_of_a_long_value_is_masked_but_not_its_punctuation():
    value = '{\n  "key": "first-line",\r\n  "more": "second-line"\n}'
    assert masked('{ log: "more": "second-line" }', GOOGLE_CREDENTIALS=value) == "{ log: *** }"


def test_no_escaping_of_a_secret_shows():
    rng = random.Random(2)
    for _ in range(25):
        value = "Qq" + "".join(rng.choices("ab1 '\"\\$&<>/+=%#~!*`é€\n\t", k=8)) + "Zz"
        texts = [json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value), repr(value.encode())]
        texts += [shlex.quote(value), quote(value), quote(value, safe=""), quote_plus(value)]
        for locale in ("C", "C.UTF-8"):
            script = 'set -x; : "$V"; set +x; printf "%q\\n" "$V"; declare -p V'
            done = subprocess.run(["bash", "-c", script], env={"V": value, "LC_ALL": locale}, capture_output=True)
            texts += [done.stdout.decode(), done.stderr.decode()]
        for text in texts:
            assert "Qq" not in masked(text, TOKEN=value), (value, text)


def test_a_urls_password_is_masked_wherever_writes_end():
    text = b"see https://me:p@ss@example.org/a:b@c and http://example.org:80/x@y or a@b:c"
    for size in range(1, 30):
        mask, shown, held = Mask([]), b"", b""
        for start in range(0, len(text), size):
            safe, held = mask.apply(held + text[start : start + size], last=False)
            shown += safe
        assert shown + mask.apply(held, last=True)[0] == text.replace(b"p@ss", b"***")


def test_a_secret_is_masked_before_the_error_is_cut(rig):
    text = "import os\nraise ValueError('x' * 980 + os.environ['API_TOKEN'])"
    result = rig.run(rig.program("a.py", text, env={"API_TOKEN": "abcdefgh" * 10}))
    assert result.message.endswith("x***")


def test_an_assigned_secret_is_masked_wherever_writes_end():
    text = (
        "++ DB_PASSWORD=SECRET-one\n++ API_TOKEN='SECRET two' x\n"
        'host=db password="SECRET;3" api_key=SECRET-four&a=b\n'
        "key=reports/2026 sort_key=created_at TOKEN=short TOKEN_FILE=/run/token BYPASS=everything APP_KEY=SECRET-five"
    )
    expected = re.sub(r"SECRET.(one|two|3|four|five)", "***", text).encode()
    rng = random.Random(3)
    for _ in range(500):
        mask, shown, held = Mask([b"SECRET-on!", b"'SEC!"]), b"", b""
        cuts = [0, *sorted(rng.sample(range(len(text)), rng.randint(0, len(text)))), len(text)]
        for start, end in itertools.pairwise(cuts):
            safe, held = mask.apply(held + text[start:end].encode(), last=False, before=shown[-100:])
            shown += safe
        assert shown + mask.apply(held, last=True, before=shown[-100:])[0] == expected


def test_a_file_of_variables_that_a_script_sources_is_masked(rig):
    (rig.root / "app.env").write_text("DB_PASSWORD=of-the-application\n")
    result = rig.run(
        rig.program("a.sh", "printf DB_PASS; sleep 0.05; echo WORD=in-two-writes; set -x; . app.env; false")
    )
    assert (result.out, result.err) == ("DB_PASSWORD=***\n", "+ . app.env\n++ DB_PASSWORD=***\n+ false\n")
