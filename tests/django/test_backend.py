"""The backend in a real Django project, whose own tests are in site/check_*.py."""

import json
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest


@pytest.fixture
def site(project):
    shutil.copytree(Path(__file__).with_name("site"), project.root, dirs_exist_ok=True)
    return project


def python(site, *args, code=0):
    done = subprocess.run([sys.executable, *args], cwd=site.root, env=site.env, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def use_postgresql(site, server):
    """The application and the queue share one database."""
    from psycopg.conninfo import conninfo_to_dict

    name, parts = f"shop_{uuid.uuid4().hex}", conninfo_to_dict(server.url)
    with server.connect() as db:
        db.execute(f"CREATE DATABASE {name}")
    database = {key.upper(): parts[key] for key in ("host", "user", "password")}
    site.env |= {
        "SHOP_DATABASE": json.dumps(database | {"ENGINE": "django.db.backends.postgresql", "NAME": name}),
        "SCRIPTRUNNER_DATABASE": server.url.replace("/postgres?", f"/{name}?"),
        "SCRIPTRUNNER_PROJECT": "shop",
    }


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_with_a_runner(site, database, request):
    if database == "postgres":
        use_postgresql(site, request.getfixturevalue("postgres"))
    python(site, "manage.py", "migrate", "--run-syncdb")
    site.watch()
    python(site, "-m", "pytest", "-p", "no:scriptrunner", "check_queue.py", "check_runner.py", "check_transactions.py")


def test_with_the_pytest_fixture(site):
    python(site, "-m", "pytest", "check_queue.py", "check_settings.py")


def test_transactions_with_the_pytest_fixture(site, postgres):
    use_postgresql(site, postgres)
    assert "2 passed" in python(site, "-m", "pytest", "check_transactions.py")


def test_with_djangos_test_runner(site):
    assert "Ran 2 tests" in python(site, "manage.py", "test", "check_manage")


def test_manage_py_check_reports_a_mistake(site):
    with (site.root / "shop/settings.py").open("a") as settings:
        settings.write('TASKS["default"]["OPTIONS"]["functions"]["shop.tasks.chrage"] = {}\n')
    assert "(scriptrunner.E001)" in python(site, "manage.py", "check", code=1)


def test_a_worker_that_cannot_find_the_project_says_what_to_add(site):
    for tags, fix in (("", "@env"), ("@env DJANGO_SETTINGS_MODULE=shop.settings @cwd .", "manage.py")):
        site.python("broken.py", f"@queue {tags}", "from runner.django import Worker\nclass Broken(Worker): pass")
        assert fix in site.cli("run", "broken", code=1).stderr
