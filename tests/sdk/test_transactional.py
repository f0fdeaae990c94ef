"""`connection=`, against a real server."""

import asyncio
import os
import subprocess
import sys
import textwrap
import threading
from contextlib import suppress
from functools import partial

import pytest

import runner
from tests.harness import Project

psycopg = pytest.importorskip("psycopg")


class Shop:
    """A project whose queue is in the application's database. Its `watch` is up."""

    def __init__(self, project, server):
        self.project, self.server = project, server
        self.post = partial(runner.post, "mail", state=project.state)

    def connect(self, **options):
        return psycopg.connect(self.server.url, **options)

    def ran(self):
        """The payloads of the jobs that have run since the last call, once all that are due have."""
        self.post("end", priority=-1).wait(30)
        lines = self.project.lines("ran")
        (self.project.out / "ran").unlink()
        return [line.strip('"') for line in lines[:-1]]


@pytest.fixture(scope="module")
def shop(tmp_path_factory, postgres):
    with Project(tmp_path_factory.mktemp("shop")) as project:
        project.env |= {"SCRIPTRUNNER_DATABASE": postgres.url, "SCRIPTRUNNER_PROJECT": os.urandom(4).hex()}
        project.shell("mail.sh", "@queue", 'echo "$(cat "$TASK_PAYLOAD_FILE")" >> "$OUT/ran"')
        project.watch()
        yield Shop(project, postgres)


def test_a_job_exists_only_if_its_transaction_commits(shop):
    with shop.connect() as connection:
        shop.post("rolled back", name="a", connection=connection)
        connection.rollback()
        kept = shop.post("kept é 100%s", name="a", connection=connection)
        with suppress(ZeroDivisionError), connection.transaction():
            shop.post("savepoint", name="b", connection=connection)
            raise ZeroDivisionError
        many = runner.post_many("mail", [1, 2], key=str, state=shop.project.state, connection=connection)
        assert shop.ran() == []
    assert [job.wait(30).state for job in (kept, *many)] == ["succeeded"] * 3
    assert shop.ran() == ["kept é 100%s", "1", "2"]
    assert (shop.post(name="a").id, shop.post("b", name="b").duplicate) == (kept.id, False)
    assert shop.ran() == ["b"]
    assert len({run["pipeline"] for run in shop.project.runs("mail") if run["payload"] in (1, 2)}) == 1


def test_the_runners_are_notified_at_the_commit(shop):
    with shop.server.connect() as listener, shop.connect() as connection:
        listener.execute(f"LISTEN {schema_of(shop)}")
        shop.post(delay="1h", connection=connection)
        ours = connection.info.backend_pid
        listener.execute("SELECT 1")
        assert ours not in [notice.pid for notice in listener.notifies(timeout=0)]
        connection.commit()
        assert any(notice.pid == ours for notice in listener.notifies(timeout=30))


def schema_of(shop):
    with shop.server.connect() as connection:
        pattern = f"scriptrunner_{shop.project.env['SCRIPTRUNNER_PROJECT']}%"
        return connection.execute("SELECT nspname FROM pg_namespace WHERE nspname LIKE %s", [pattern]).fetchone()[0]


@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"])
def test_an_open_transaction_holds_up_nothing(shop, level):
    shop.post("old", key=level, delay="1h")
    with shop.connect() as connection:
        connection.execute(f"SET TRANSACTION ISOLATION LEVEL {level}")
        late = shop.post("late", name=level, key=level, replace=True, connection=connection)
        assert shop.post(name=level, connection=connection) == (late.id, "mail.sh", True)

        first = shop.post("first", name=level, key=level, replace=True)
        assert first.wait(30).state == "succeeded"
        added = f"added-{len(level)}"
        shop.project.shell(f"{added}.sh", "@queue")
        assert runner.post(added, state=shop.project.state).wait(30).state == "succeeded"
        waiting = shop.post("waits", key=level, delay="1h")
    assert (late.state, late.error) == ("cancelled", "another post took its name first")
    assert (shop.ran(), waiting.state) == (["first"], "delayed")


def test_of_transactions_that_commit_the_same_names_together_each_name_runs_once(shop):
    names, together = [f"race-{number}" for number in range(20)], threading.Barrier(4, timeout=30)

    def commit(order):
        with shop.connect() as connection:
            runner.post_many("mail", order, name=str, state=shop.project.state, connection=connection)
            together.wait()

    async def race():
        await asyncio.gather(*[asyncio.to_thread(commit, order) for order in [names, names[::-1]] * 2])

    asyncio.run(race())
    assert sorted(shop.ran()) == sorted(names)


def test_a_replacing_post_takes_the_name_of_the_job_that_it_replaces(shop):
    old = shop.post("old", name="reminder", key="reminder", delay="1h")
    with shop.connect() as connection:
        new = shop.post("new", name="reminder", key="reminder", replace=True, connection=connection)
    assert (new.wait(30).state, old.state, shop.post(name="reminder").id) == ("succeeded", "cancelled", new.id)
    assert shop.ran() == ["new"]


@pytest.mark.parametrize("order", [(0, 0), (0, 1), (1, 0)], ids=["one transaction", "in order", "out of order"])
def test_of_two_uncommitted_replacing_posts_with_one_name_the_later_one_runs(shop, order):
    name = f"moved {order}"
    post = partial(shop.post, name=name, key=name, replace=True)
    with shop.connect() as one, shop.connect() as other:
        connections = [one, other]
        old = post("old", delay="1h", connection=connections[order[0]])
        new = post("new", connection=connections[order[1]])
        assert post(replace=False, connection=connections[order[1]]) == (new.id, "mail.sh", True)
        one.commit()
    assert (new.wait(30).state, old.state, shop.post(name=name).id) == ("succeeded", "cancelled", new.id)
    assert shop.ran() == ["new"]


@pytest.mark.parametrize(
    "options",
    [
        {"autocommit": True, "row_factory": psycopg.rows.dict_row},
        {"cursor_factory": psycopg.RawCursor, "prepare_threshold": 0},
        {"cursor_factory": psycopg.ClientCursor, "client_encoding": "LATIN1", "options": "-c search_path=app"},
    ],
)
def test_any_connection_will_do_and_is_left_as_it_was(shop, options):
    def settings():
        with psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
            return cursor.execute("SELECT name, setting FROM pg_settings WHERE name NOT LIKE 'plpgsql.%'").fetchall()

    with shop.connect(**options) as connection:
        before = settings()
        shop.post("日本", name=os.urandom(4).hex(), connection=connection)
        connection.execute("SET CONSTRAINTS ALL IMMEDIATE")  # Runs what the commit would.
        assert settings() == before
    assert shop.ran() == ["日本"]


def test_a_refusal_leaves_the_transaction_usable(shop, tmp_path):
    def refused(message, prepare="SELECT 1", dbname="postgres", **arguments):
        with shop.connect(dbname=dbname) as connection:
            connection.execute(prepare)
            with pytest.raises(runner.PostError, match=message) as caught:
                shop.post(connection=connection, **arguments)
            assert connection.execute("SELECT 7").fetchone() == (7,)
        return str(caught.value)

    role = f"app_{os.urandom(4).hex()}"
    with shop.server.connect() as admin:
        admin.execute(f"CREATE ROLE {role}")
        refused("not to the project's PostgreSQL database postgres", dbname="template1")
        refused("read-only", "SET TRANSACTION READ ONLY")
        refused("give a key too", replace=True)
        refused("in SQLite .* transaction.on_commit", tasks=shop.project.tasks, state=tmp_path / "state")
        fix = refused("role may not write", f"SET ROLE {role}").split("`")[1]
        admin.execute(fix.replace("TO ROLE", f"TO {role}"))
    with shop.connect() as connection:
        connection.execute(f"SET ROLE {role}")
        shop.post("granted", name="granted", connection=connection)
    assert shop.ran() == ["granted"]


def test_an_unusable_connection_is_refused(shop):
    with shop.connect() as connection, pytest.raises(runner.PostError, match="has failed"):
        with suppress(psycopg.Error):
            connection.execute("SELECT 1 / 0")
        shop.post(connection=connection)
    with pytest.raises(runner.PostError, match="is closed"):
        shop.post(connection=connection)
    with pytest.raises(runner.PostError, match=r"is a builtins\.str; pass a psycopg 3 connection"):
        shop.post(connection=shop.server.url)


def test_apost_takes_either_kind_of_connection(shop):
    apost = partial(runner.apost, "mail", state=shop.project.state)

    async def post():
        async with await psycopg.AsyncConnection.connect(shop.server.url) as connection:
            await apost("rolled back", connection=connection)
            await connection.rollback()
            await apost("async", connection=connection)
            with pytest.raises(runner.PostError, match=r"await runner\.apost"):
                shop.post(connection=connection)
        with shop.connect() as connection:
            await apost("plain", connection=connection)

    asyncio.run(post())
    assert shop.ran() == ["async", "plain"]


FRAMEWORKS = """
    import asyncio, contextlib, os, psycopg, runner, sqlalchemy.orm
    from django.conf import settings
    from django.db import connection, transaction

    url = os.environ["SCRIPTRUNNER_DATABASE"]
    given = psycopg.conninfo.conninfo_to_dict(url)
    database = {key.upper().replace("DBNAME", "NAME"): value for key, value in given.items()}
    settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}})
    with transaction.atomic():
        runner.post("mail", "django", connection=connection)
        with transaction.atomic():
            runner.post("mail", "rolled back", connection=connection.connection)
            transaction.set_rollback(True)

    engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))
    kinds = {"session": sqlalchemy.orm.Session(engine), "core": engine.connect(), "raw": engine.raw_connection()}
    for label, opened in kinds.items():
        with contextlib.closing(opened):
            runner.post("mail", label, connection=opened)
            opened.commit()
            runner.post("mail", "rolled back", connection=opened)
    """


def test_the_connections_of_django_and_sqlalchemy(shop):
    pytest.importorskip("django"), pytest.importorskip("sqlalchemy")
    project = shop.project
    subprocess.run([sys.executable, "-c", textwrap.dedent(FRAMEWORKS)], cwd=project.root, env=project.env, check=True)
    assert shop.ran() == ["django", "session", "core", "raw"]


def test_a_python_that_cannot_open_the_state_still_posts_in_its_transaction(shop):
    code = f"""
        import sys, psycopg, runner
        sys.modules["runner.store.backends.postgres"] = None
        with psycopg.connect({shop.server.url!r}) as connection:
            runner.post("mail", "rolled back", connection=connection)
            connection.rollback()
            runner.post("mail", "relayed", connection=connection)
        assert runner.sdk.relay_client._helper
    """
    env = {"TASK_STATE_DIR": str(shop.project.state), "TASK_RUNNER_PYTHON": sys.executable}
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], env=env, check=True)
    assert shop.ran() == ["relayed"]
