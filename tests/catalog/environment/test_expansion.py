"""`${NAME}` in .env files."""

import io
import os
import random
from unittest import mock

import pytest
from dotenv import dotenv_values

from runner.catalog.environment.dotenv_file import read_env
from runner.model.errors import UserError

OUTSIDE = {"HOST": "db", "PATH": "/bin", "EMPTY": "", "hunter": "x"}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / ".env").write_text(text)
        path.chmod(0o644)
        return read_env(str(path), OUTSIDE)

    return read


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("A=postgres://${HOST}/shop", "postgres://db/shop"),
        ('HOST=mine\nA="${HOST} too"', "mine too"),
        ("A=1\nA=${A}2", "12"),
        ("PATH=/opt/bin:${PATH}\nA=${PATH}", "/opt/bin:/bin"),
        ("A=${UNSET:-a b}", "a b"),
        ("A=${UNSET:-}", ""),
        ("A=${EMPTY:-unused}", ""),
        ("A=pa$word$", "pa$word$"),
        ("A=$2y$10$HOSTILE", "$2y$10$HOSTILE"),
        ("A=$(date) ${HOST", "$(date) ${HOST"),
        ("A='/opt/bin:$PATH'", "/opt/bin:$PATH"),
        ("export A = 'pa${ss}word'", "pa${ss}word"),
        ("A='${:-$}{HOST}'", "${HOST}"),
        ("A=${:-$}PATH:${HOST}", "$PATH:db"),
        ("B='$PATH ${x}'\nA=${B}", "$PATH ${x}"),
    ],
)
def test_values(read, text, value):
    assert read(text)["A"] == value


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("URL=postgres://${DB_HOST}/shop", ["${DB_HOST:-}", "single quotes"]),
        ("A=${LATER}\nLATER=1", ["a line above"]),
        ("PATH=/opt/bin:$PATH", ["write ${PATH}", "single quotes"]),
        ('A="$FIRST/x"', ["write ${FIRST}"]),
        ("A=${UNSET:-$HOST}", ["write ${HOST}"]),
        ("A='${HOST}'", ["double quotes", "${:-$}{HOST}"]),
        ('A="\\${HOST}"', ["remove the \\", "${:-$}{HOST}"]),
        ("A=$${HOST}", ["remove the $"]),
        ("A=${X:-${HOST}}", ["inside another"]),
    ],
)
def test_what_has_two_meanings_is_refused_with_both_spellings(read, line, advice):
    with pytest.raises(UserError, match=r"\.env:3: the value of ") as refusal:
        read(f"FIRST=1\n\n{line}\n")
    assert all(words in str(refusal.value) for words in advice), refusal.value


@pytest.mark.parametrize(
    "line",
    ["A=pa${hunter2}", "A=pa$hunter", "DB_PASSWORD=a${HUNTER2}", "URL=db://me:a${HUNTER2}@host", "A='${hunter}'"],
)
def test_no_message_shows_a_piece_of_a_password(read, line):
    with pytest.raises(UserError) as refusal:
        read(line)
    assert "hunter" not in refusal.value.problem.message.lower()


def test_values_that_double_on_each_line_are_refused(read):
    with pytest.raises(UserError, match="expand to more than 1 MB"):
        read("A=x\n" + "A=${A}${A}\n" * 100)


def test_an_accepted_value_is_python_dotenvs_unless_single_quotes_kept_it(read):
    chance, accepted = random.Random(1), 0
    pieces = ["$", "{", "}", ":-", "\\", " ", "x", "HOST", "${HOST}", "${UNSET}", "${UNSET:-d}", "${:-$}"]
    for _ in range(1500):
        quote = chance.choice(["", '"', "'"])
        text = f"A={quote}{''.join(chance.choices(pieces, k=chance.randint(1, 4)))}{quote}\n"
        try:
            ours = read(text)
        except UserError:
            continue
        accepted += 1
        with mock.patch.dict(os.environ, OUTSIDE, clear=True):
            expanded, literal = (dotenv_values(stream=io.StringIO(text), interpolate=on) for on in (True, False))
        if quote != "'":
            assert ours == expanded, text
        elif "${:-" not in text:
            assert ours == literal, text
    assert accepted > 500


@pytest.mark.parametrize("value", ["${HOST:?need}", "${HOST:+y}", "a${HOST:=y}", "${HOST:0:1}"])
def test_an_expansion_that_only_a_shell_knows_is_refused_unless_it_is_in_single_quotes(tmp_path, value):
    path = tmp_path / ".env"
    path.write_text(f"HOST=db\nX={value}\n")
    with pytest.raises(UserError, match=r"\.env:2: the value of X holds \$\{HOST:\.\.\.\}, which only a shell expands"):
        read_env(str(path), {})
    path.write_text(f"HOST=db\nX='{value}'\n")
    assert read_env(str(path), {})["X"] == value
