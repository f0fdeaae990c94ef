"""In a real Django project, a test's runs get the test database, and never the real one."""

import sqlite3
import subprocess
import sys
import textwrap
import uuid
from contextlib import closing

import pytest

SETUP = """
import os, sys, django
sys.path.insert(0, os.environ["SHOP"])
os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
django.setup()
from shop.models import Order
"""
FILES = {
    "pytest.ini": "[pytest]\nDJANGO_SETTINGS_MODULE = settings\npythonpath = .\n",
    "manage.py": """
        import os, sys
        from django.core.management import execute_from_command_line
        if __name__ == "__main__":
            os.environ.setdefault("DJANGO_SETTINGS_MODULE", "settings")
            execute_from_command_line(sys.argv)
        """,
    "shop/__init__.py": "",
    "shop/models.py": "from django.db import models\nclass Order(models.Model): pass\n",
    "tasks/purge.py": f"# @task\n# @queue\n# @retries 0\n{SETUP}\nimport runner\n"
    "print(Order.objects.using(runner.Context().payload).all().delete()[0])\n",
    "tasks/quiet.py": f"# @task\n# @queue\n{SETUP}\ntry: Order.objects.all().delete()\nexcept Exception: pass\n",
    "tasks/warm/_preload.py": SETUP,
    "tasks/warm/resident.py": """
        # @task
        # @queue
        import runner
        from shop.models import Order
        class Purge(runner.Task):
            def invoke(self, context):
                print(Order.objects.all().delete()[0])
        """,
    "tasks/command.sh": f"""
        # @task
        # @queue
        eval "$SOURCED"
        {sys.executable} $FLAGS "$SHOP/manage.py" shell -v0 -c 'from shop.models import *; print(Order.objects.all().delete()[0])'
        """,  # noqa: E501
    "tasks/plain.py": "# @task\n# @queue\nprint('no database')\n",
}
HEAD = """
import pytest, runner
from django.db import transaction
from django.test import TestCase, TransactionTestCase
from runner.model.errors import UserError
from runner.testing import Sandbox
from shop.models import Order
"""


class Shop:
    """Each of its real databases has one order."""

    def __init__(self, project, databases=None):
        self.root, self.env = project.root, project.env | {"SHOP": str(project.root)}
        if databases is None:
            databases = {alias: self.sqlite(alias) for alias in ("default", "archive")}
            databases["replica"] = self.sqlite("default") | {"TEST": {"MIRROR": "default"}}
        self.configure(databases)
        for name, text in FILES.items():
            self.write(name, text)

    def sqlite(self, name):
        path = self.root / f"{name}.sqlite3"
        with closing(sqlite3.connect(path)) as db:
            db.executescript(
                "CREATE TABLE IF NOT EXISTS shop_order (id INTEGER); REPLACE INTO shop_order (rowid, id) VALUES (1, 1)"
            )
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path), "TEST": {"NAME": f"test_{name}.db"}}

    def configure(self, databases):
        self.write("settings.py", f"SECRET_KEY = 'x'\nINSTALLED_APPS = ['shop']\nDATABASES = {databases!r}\n")

    def write(self, name, text):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text).lstrip("\n"))

    def passes(self, tests, *command):
        self.write("test_shop.py", HEAD + textwrap.dedent(tests))
        done = subprocess.run([sys.executable, *command], cwd=self.root, env=self.env, capture_output=True, text=True)
        for path in self.root.glob("*.sqlite3"):
            with closing(sqlite3.connect(path)) as db:
                assert db.execute("SELECT id FROM shop_order").fetchall() == [(1,)], "a real row was deleted"
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr


PURGES = """
    @pytest.mark.django_db(transaction=True)
    @pytest.mark.parametrize("task", ["purge", "warm/resident", "command"])
    def test_purge(scriptrunner, task):
        for _ in range(2):
            Order.objects.bulk_create([Order(), Order()])
            runner.post(task)
            (run,) = scriptrunner.queue.jobs[-1].runs
            assert (run.stdout, Order.objects.count()) == ("2\\n", 0), run.stderr
    """


def test_runs_share_the_test_databases_or_are_refused(project):
    tests = """
    @pytest.mark.django_db(transaction=True, databases="__all__")
    def test_aliases(scriptrunner):
        for alias, owner in (("archive", "archive"), ("replica", "default")):
            Order.objects.using(owner).bulk_create([Order(), Order()])
            assert scriptrunner.run("purge", alias).stdout == "2\\n"

    @pytest.mark.django_db(transaction=True)
    def test_an_alias_that_the_test_did_not_ask_for(scriptrunner):
        with pytest.raises(UserError, match="'archive'.*`databases`"):
            scriptrunner.run("purge", "archive")

    @pytest.mark.django_db(transaction=True)
    def test_a_python_that_ignores_its_variables(scriptrunner):
        for env in ({"FLAGS": "-E"}, {"SOURCED": "export PYTHONPATH=. DJANGO_SETTINGS_MODULE=settings"}):
            Order.objects.bulk_create([Order(), Order()])
            assert scriptrunner.run("command", env=env).stdout == "2\\n"

    @pytest.mark.django_db
    def test_in_a_transaction(scriptrunner):
        assert scriptrunner.run("plain").ok
        with pytest.raises(UserError, match="inside a transaction.*transaction=True"):
            runner.post("quiet")

    def test_unmarked(scriptrunner):
        with pytest.raises(UserError, match="purge.py cannot use the Django database 'default'.*no test database"):
            scriptrunner.run("purge")
    """
    assert "8 passed" in Shop(project).passes(PURGES + tests, "-m", "pytest")


def test_shell_code_that_replaces_pythonpath_is_refused(project):
    shop = Shop(project)
    replace = 'export PYTHONPATH="$SHOP" DJANGO_SETTINGS_MODULE=settings\n'
    extend = replace.replace("$SHOP", "${PYTHONPATH:+$PYTHONPATH:}$SHOP")
    command = textwrap.dedent(FILES["tasks/command.sh"]).replace("# @queue\n", "# @queue\nEXPORT")
    shop.write("tasks/replaces.sh", command.replace("EXPORT", replace))
    shop.write("tasks/extends.sh", command.replace("EXPORT", f"# {replace}{extend}"))
    shop.write("tasks/hooked/_bootstrap.sh", replace)
    shop.write("tasks/hooked/job.py", FILES["tasks/purge.py"])
    tests = """
    @pytest.mark.django_db(transaction=True)
    def test_it(scriptrunner):
        for task, place in (("replaces", "line 3 of .*replaces.sh"), ("hooked/job", "line 1 of .*_bootstrap.sh")):
            with pytest.raises(UserError, match=f"{place} replaces PYTHONPATH"):
                scriptrunner.run(task)
        Order.objects.bulk_create([Order(), Order()])
        assert scriptrunner.run("extends").stdout == "2\\n"
    """
    assert "1 passed" in shop.passes(tests, "-m", "pytest")


def test_each_xdist_worker_hands_over_its_own(project):
    assert "3 passed" in Shop(project).passes(PURGES, "-m", "pytest", "-n", "2")


@pytest.mark.parametrize(
    ("mark", "fix"), [("django_db(transaction=True)", "give it a file"), ("filterwarnings", "mark")]
)
def test_the_default_sqlite_settings_are_refused_with_the_fix(project, mark, fix):
    shop = Shop(project)
    shop.configure({"default": shop.sqlite("default") | {"TEST": {}}})
    tests = f"""
    @pytest.mark.{mark}
    def test_it(scriptrunner):
        with pytest.raises(UserError, match="{fix}"):
            runner.post("purge")
    """
    shop.passes(tests, "-m", "pytest")


@pytest.mark.parametrize("flags", [[], ["--parallel", "2"]])
def test_djangos_own_runner(project, flags):
    tests = """
    class Shared(TransactionTestCase):
        def test_it(self):
            Order.objects.bulk_create([Order(), Order()])
            with Sandbox() as sandbox:
                assert (sandbox.run("purge").stdout, Order.objects.count()) == ("2\\n", 0)

    class InTransaction(TestCase):
        def test_it(self):
            with Sandbox() as sandbox, self.assertRaisesRegex(UserError, "TransactionTestCase"):
                sandbox.run("purge")
    """
    assert "Ran 2 tests" in Shop(project).passes(tests, "manage.py", "test", *flags)


def test_postgresql(project, postgres):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    name, server = f"shop_{uuid.uuid4().hex}", conninfo_to_dict(postgres.url)
    with psycopg.connect(postgres.url, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
    with psycopg.connect(postgres.url, dbname=name, autocommit=True) as db:
        db.execute("CREATE TABLE shop_order AS SELECT 1 AS id")
        database = {key.upper(): server.get(key, "") for key in ("host", "port", "user", "password")}
        shop = Shop(project, {"default": database | {"ENGINE": "django.db.backends.postgresql", "NAME": name}})
        report = shop.passes(PURGES, "-m", "pytest")
        assert "3 passed" in report and "Error when trying to teardown" not in report
        assert db.execute("SELECT id FROM shop_order").fetchall() == [(1,)]
