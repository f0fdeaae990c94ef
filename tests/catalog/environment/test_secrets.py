"""Which texts are masked, given a run's variables."""

import pytest

from runner.model.secrets import assigned_secrets, secret_texts


@pytest.mark.parametrize(
    ("value", "password"),
    [
        ("jdbc:postgresql://h/db?user=a&password={}&ssl=true", "jdbcpwFFFF"),
        ("host=db password={} dbname=shop", "connpwGGGG"),
        ("host=db password='{}' dbname=shop", "two words here"),
        ("https://{}@github.com/a/b", "ghp_tokenOOOOOOOOOO"),
        ("mysql://u:{}@h/d", "pa#ss/QQQQQQQ"),
        ("amqp://u:{}@a/,amqp://u:second-one@b/", "first-one"),
        ("AccountName=shop;AccountKey={};EndpointSuffix=example.net", "a2V5/a2V5+a2V5=="),
        ("Server=db;Uid=me;Pwd={};", "odbcpwHHHH"),
    ],
)
def test_a_password_inside_a_value(value, password):
    assert password in secret_texts([("CONN", value.format(password))])


def test_a_personal_access_token():
    assert secret_texts([("GH_PAT", "abcdefgh1"), ("COMPAT", "abcdefgh2")]) == {"abcdefgh1"}


@pytest.mark.parametrize(
    "value",
    [
        "postgres://postgres@db/shop",
        "https://example.org:8443/users/someone@example.org",
        "host=database sslmode=verify-full password=short password_file=/run/secrets/db",
        "PWD=/srv/shop/current",
    ],
)
def test_other_values_hold_no_secret(value):
    assert secret_texts([("CONN", value)]) == set()


def test_assignments_as_a_shell_traces_them():
    text = "++ DB_PASSWORD=ownenvVVVVVV\n+ export 'LEVEL=information' API_KEY='with a space'\n"
    assert [text[start:end] for start, end in assigned_secrets(text)] == ["ownenvVVVVVV", "with a space"]
