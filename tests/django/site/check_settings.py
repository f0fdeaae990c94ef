"""What needs no queue."""

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from shop import tasks
from shop.framework import InvalidTask, default_task_backend

from runner.django.declarations import declared_task


def charge(**options):
    return {"functions": {"shop.payments.charge": options}}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "tasks"}, "unknown option 'task'; the options are tasks, "),
        ({"worker": 3}, "['worker'] is of type int; give a task's name"),
        ({"connection": "default"}, "not a PostgreSQL database"),
        ({"connection": "other"}, "not a PostgreSQL database"),
        ({"functions": {"shop.tasks.chrage": {}}}, "shop.tasks.chrage is not declared as a task"),
        ({"functions": {"shop.tasks.echo": "mail"}}, "is of type str; write a dict"),
        (charge(rate="10/1m"), "write @rate in the header"),
        (charge(key="customer"), 'write "{customer}"'),
        (charge(key="{client}"), "{client} is no parameter of charge(customer, order, card)"),
        (charge(key="{customer"), "expected '}'"),
        (charge(replace=True), "add a key"),
        (charge(fail_on="KeyError"), "give a list"),
        (charge(fail_on=["shop.payments.Declined"]), "give the exception's dotted path"),
        (charge(fail_on=["shop.payments.charge"]), "is not an exception class"),
    ],
)
def test_a_mistake_fails_the_system_check_and_each_enqueue(settings, options, message):
    assert checks.run_checks() == []
    settings.TASKS = {"default": {"BACKEND": "runner.django.Backend", "OPTIONS": options}}
    (error,) = [error for error in checks.run_checks() if error.id == "scriptrunner.E001"]
    assert error.msg.startswith("TASKS['default']['OPTIONS']") and message in error.msg
    with pytest.raises(ImproperlyConfigured):
        tasks.echo.enqueue()


@pytest.mark.parametrize(
    ("key", "expected"),
    [("{card}/{customer[id]}", "good/7"), ("all", "all"), (lambda customer, order: order * 2, 6)],
)
def test_keys(settings, key, expected):
    settings.TASKS = {"default": {"BACKEND": "runner.django.Backend", "OPTIONS": charge(key=key)}}
    options = default_task_backend.checked_options.of(tasks.charge)
    assert options.key_for(tasks.charge, [{"id": 7}], {"order": 3}) == expected


@pytest.mark.parametrize(
    "path",
    [
        *("os.system", "builtins.eval", "this.s", "pytest.__main__.main", "manage.main", "scripts.wipe.main"),
        *("shop.tasks.undeclared", "shop.tasks.log_signal", "shop.tasks.echo.func", "shop.tasks.charge"),
        *("", ".", "..echo", "echo", "shop..tasks.echo", "shop/tasks.echo", "no\0such.thing", "x" * 5000 + ".y"),
    ],
    ids=lambda path: repr(path[:30]),
)
def test_other_callables_are_neither_found_nor_imported(path, capsys):
    with pytest.raises(InvalidTask, match="is not declared as a task"):
        declared_task(path)
    assert capsys.readouterr() == ("", "")
