import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runner.config.inputs import checked_inputs, parse_declaration, payload_with, show_declaration, with_defaults
from runner.engine.command.job_inputs import require_takes_arguments
from runner.model.errors import WrongUse
from runner.model.input import Input
from runner.model.task import Origin, Source, TaskSpec
from runner.store import codec


def task(*declarations, command=""):
    source = Source(Origin.SCRIPT, "/t", "/t/a.sh", command=command)
    return TaskSpec("a.sh", source, inputs=tuple(map(parse_declaration, declarations)))


@pytest.mark.parametrize(
    ("text", "declared"),
    [
        ("who", Input("who")),
        ("customer:int  Whose  data", Input("customer", "int", help="Whose data")),
        ("mode:dry|real=dry", Input("mode", "choice", "dry", ("dry", "real"))),
        ('city="New York" Where', Input("city", default="New York", help="Where")),
        ("city=“New York”", Input("city", default="New York")),
        ("since:DATE= Optional", Input("since", "date", "", help="Optional")),
        ("dry-run:bool=No", Input("dry-run", "bool", "false")),
        ("url=http://h:80/?a=b", Input("url", default="http://h:80/?a=b")),
    ],
)
def test_a_declaration_is_read_shown_and_stored(text, declared):
    assert parse_declaration(text) == parse_declaration(show_declaration(declared)) == declared
    assert codec.decode_spec(codec.encode_spec(task(text))).inputs[0].variable == declared.variable


@pytest.mark.parametrize(
    "text",
    ["1st", "a: int", "a :int", "a:int = 3", "a:x | y", "a:x|", "a:integer", "a:int=x", "a:x|y=z", 'a="b c', "é"],
)
def test_a_wrong_declaration_is_refused(text):
    with pytest.raises(ValueError):
        parse_declaration(text)


@pytest.mark.parametrize(
    ("kind", "value", "text"),
    [
        ("int", "42", "42"),
        ("int", '" 007"', "7"),
        ("int", "42.0", "42"),
        ("number", "3.14159265358979323846", "3.14159265358979323846"),
        ("number", '"+.50"', "0.50"),
        ("number", '"-00."', "-0"),
        ("bool", "false", "false"),
        ("bool", '"YES"', "true"),
        ("date", '"2028-02-29"', "2028-02-29"),
        ("text", "1.10", "1.10"),
        ("text", '" a\\nb "', " a\nb "),
        ("1|2", "2", "2"),
        ("int=5", "null", "5"),
        ("int=", '""', ""),
    ],
)
def test_a_value_takes_its_usual_form(kind, value, text):
    assert checked_inputs(task(f"x:{kind}"), f'{{"x": {value}, "other": [1]}}') == {"x": text}


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *(("int", value) for value in (1.5, True, "", "1_000", "٤٢", "1;ls", None)),
        *(("number", value) for value in ("nan", "1e999", "1,5", ".", "")),
        *(("date", value) for value in ("2027-02-29", "20270301", "2027-03-01 09:00")),
        *(("text", value) for value in ("a\0b", "é" * 50_001, "\ud800", ["a"], {})),
        ("bool", "maybe"),
        ("a|b", "A"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_wrong_value_is_refused_by_name(kind, value):
    with pytest.raises(WrongUse, match=r"^a\.sh: the input x "):
        checked_inputs(task(f"x:{kind}"), json.dumps({"x": value}))


def test_every_fault_is_named_and_no_secret_is():
    with pytest.raises(WrongUse, match=r"a \(Which one\) is missing.*api_token must be a whole number$"):
        checked_inputs(task("a Which one", "api_token:int"), '{"api_token": "hunter2"}')


def test_inputs_join_a_payload_that_keeps_its_digits():
    spec = task("n:int", "t")
    assert payload_with(spec, '{"pi": 3.140}', {"n": "07", "t": "07"}) == '{"pi": 3.140, "n": 7, "t": "07"}'
    for payload in ('{"n": 1}', "[1]"):
        with pytest.raises(WrongUse):
            payload_with(spec, payload, {"n": "2"})


@pytest.mark.parametrize(
    ("payload", "filled"),
    [(None, '{"n": 3}'), ('{"n": null}', '{"n": 3}'), ('{"n": 0}', '{"n": 0}'), ('{"a": 1.10}', '{"a": 1.10, "n": 3}')],
)
def test_defaults_fill_what_a_payload_leaves_out(payload, filled):
    assert with_defaults(task("n:int=3", "note="), payload) == filled


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(["text", "int", "number", "bool", "date", "a|1"]), st.text('01.e-+a"\\ é\n', max_size=6))
def test_the_command_line_and_a_payload_agree(kind, text):
    def verdict(payload):
        try:
            return checked_inputs(spec, payload)
        except WrongUse as error:
            return str(error)

    spec = task(f"x:{kind}")
    assert verdict(payload_with(spec, None, {"x": text})) == verdict(json.dumps({"x": text}))


@pytest.mark.parametrize("command", ["a;", "a &", "a |", "a # b", "(a)", "for x in 1; do a; done", "a\n", "a >"])
def test_arguments_never_become_a_command(command):
    with pytest.raises(WrongUse, match="put the command in a script"):
        require_takes_arguments(task(command=command))
    require_takes_arguments(task(command=f"echo '{command}' >/dev/null 2>&1"))
