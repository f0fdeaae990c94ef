"""The database is there, but does not answer, or is not set up as we would set it up."""

import os
import signal

import psycopg
import pytest
from psycopg import sql

from tests.cluster.scripts import GATED, NOTE_JOB, lines_of
from tests.harness import wait_for
from tests.pgbouncer import PgBouncer
from tests.postgres import Server


def test_connections_that_go_silent_are_reported_and_replaced(cluster, network):
    a, b = cluster(2)
    proxy = network(a)
    a.shell("clock.sh", "@every 1s", 'echo >> "$OUT/clock"')
    a.shell("job.sh", "@queue", 'echo >> "$OUT/job"')
    runner = a.watch()
    a.await_lines("clock")
    proxy.silence_open()
    runner.logged(" error ")
    b.cli("post", "job")
    a.await_lines("job")
    a.await_lines("clock", len(a.lines("clock")) + 2)
    runner.stop()


def test_a_runner_that_is_cut_off_ends_on_sigterm(cluster, network):
    (a,) = cluster(1)
    proxy = network(a)
    a.shell("clock.sh", "@every 1s @stopWait 0s", 'echo >> "$OUT/clock"')
    runner = a.watch()
    a.await_lines("clock")
    proxy.cut()
    runner.signal(signal.SIGTERM)
    runner.wait()
    assert " error " in runner.log and "Traceback" not in runner.log


def rows_of_task(connection, project, task):
    """For each table that has rows of the task, a statement that locks them, as someone's open UPDATE would."""
    (schema,) = connection.execute("SELECT nspname FROM pg_namespace WHERE nspname ~ %s", [project]).fetchone()
    tasks = sql.Identifier(schema, "tasks")
    (id,) = connection.execute(sql.SQL("SELECT id FROM {} WHERE name = %s").format(tasks), [task]).fetchone()
    found = connection.execute(
        "SELECT table_name, column_name FROM information_schema.columns JOIN information_schema.tables "
        "USING (table_schema, table_name) WHERE table_schema = %s AND table_type = 'BASE TABLE' "
        "AND (column_name = 'task' OR (table_name, column_name) = ('tasks', 'id'))",
        [schema],
    )
    template = sql.SQL("SELECT 1 FROM {} WHERE {} = {} FOR UPDATE")
    return {table: template.format(sql.Identifier(schema, table), sql.Identifier(key), id) for table, key in found}


def test_an_open_transaction_on_a_tasks_rows_holds_up_only_that_task(cluster, postgres):
    (a,) = cluster(1)
    # It is nearly always running, and its latest record is often of a skipped time.
    a.shell("held.sh", "@every 1s @stopWait 0s", 'echo >> "$OUT/held"; sleep 1.9')
    a.shell("other.sh", "@sleepAfter 100ms", 'echo >> "$OUT/other"')
    runner = a.watch()
    a.await_runs("held", "succeeded")

    def goes_on(task, runs):
        a.await_lines(task, len(a.lines(task)) + runs)

    with postgres.connect() as outsider:
        statements = rows_of_task(outsider, a.env["SCRIPTRUNNER_PROJECT"], "held.sh")
        assert {"tasks", "jobs", "runs"} <= set(statements)
        for statement in statements.values():
            with outsider.transaction():
                if outsider.execute(statement).fetchall():
                    goes_on("other", 10)
        goes_on("held", 1)

        a.until(lambda: a.runs("held")[-1]["status"] == "skipped")
        with outsider.transaction():
            for statement in statements.values():
                outsider.execute(statement)
            runner.logged(" error ")
            goes_on("other", 15)
            runner.signal(signal.SIGTERM)
            runner.wait()
    a.watch()
    goes_on("held", 1)
    assert a.runs(status="lost") == []


def test_a_locked_slot_of_a_busy_task_holds_up_no_other_tasks_claims(cluster, postgres):
    (a,) = cluster(1)
    a.shell("held.sh", "@queue @workers 2", GATED)
    a.shell("other.sh", "@queue", 'echo >> "$OUT/other"')
    a.watch()
    a.cli("post", "held")
    a.await_lines("started")
    with postgres.connect() as outsider, outsider.transaction():
        assert outsider.execute(rows_of_task(outsider, a.env["SCRIPTRUNNER_PROJECT"], "held.sh")["slots"]).fetchall()
        a.cli("post", "held")
        a.cli("post", "other")
        a.await_lines("other")


def session_state(connection):
    """All that one client of a transaction pooler could leave behind for the next."""
    return {
        row
        for query in (
            "SELECT name, setting FROM pg_settings WHERE name !~ '^plpgsql'",  # Listed once the language is loaded.
            "SELECT pg_listening_channels()",
            "SELECT statement FROM pg_prepared_statements",
            "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
            "SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()",
        )
        for row in connection.execute(query).fetchall()
    }


@pytest.mark.parametrize("pool_size", [1, 2])
def test_behind_a_transaction_pooler_all_works_and_other_clients_see_nothing_of_ours(cluster, postgres, pool_size):
    with (
        PgBouncer(postgres, pool_size) as pooler,
        psycopg.connect(pooler.url, autocommit=True, prepare_threshold=None, application_name="shop") as application,
    ):
        before = session_state(application)
        a, b = hosts = cluster(2, pooler)
        for host in hosts:
            host.python("note.py", "@queue @workers 4", NOTE_JOB)
            host.shell("clock.sh", "@every 1s", 'echo "$TASK_SCHEDULED_FOR" >> "$OUT/times"')
        b.shell("hello.sh", "@schedule manual", "echo hello")
        runners = [host.watch() for host in hosts]
        a.cli("post", "note", "--stdin", input=lines_of(range(500)))
        wait_for(lambda: session_state(application) != before or (len(a.lines("jobs")) >= 500 and a.lines("times")))
        assert session_state(application) == before
        assert a.cli("run", "hello").stdout == "hello\n"
        for runner in runners:
            runner.stop()
            assert " error " not in runner.log
        assert session_state(application) == before
    assert sorted(int(line.split()[0]) for line in a.lines("jobs")) == list(range(500))
    assert len(set(a.lines("times"))) == len(a.lines("times"))


def use_new_database(project, server, encoding):
    name = f"db_{os.urandom(4).hex()}"
    with server.connect() as connection:
        connection.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    url = server.url.replace("/postgres?", f"/{name}?")
    project.env |= {"SCRIPTRUNNER_DATABASE": url, "SCRIPTRUNNER_PROJECT": "shop"}
    return name


def test_a_database_that_cannot_hold_all_text_is_refused_at_the_start(project, postgres):
    name = use_new_database(project, postgres, "LATIN1")
    project.shell("a.sh", "", "echo “quoted” >&2; exit 1")
    message = project.cli("tick", code=1, timeout=30).stderr
    assert name in message and "LATIN1" in message and "UTF8" in message.replace("-", "")
    assert "added a.sh" not in message


def test_a_database_with_no_encoding_holds_any_text(project, postgres):
    use_new_database(project, postgres, "SQL_ASCII")
    project.shell("größe.sh", "", "echo “quoted” >&2; exit 1")
    project.cli("tick", code=1)
    assert [(run["task"], run["reason"]) for run in project.runs()] == [("größe.sh", "“quoted” (exit code 1)")]


def test_posts_pauses_and_starts_survive_a_crash_of_a_server_that_commits_lazily(cluster):
    # The server's own writers would otherwise flush a commit within a fraction of a second.
    with Server(synchronous_commit="off", wal_writer_delay="10s", bgwriter_delay="10s") as server:
        (a,) = cluster(1, server)
        a.shell("job.sh", "@queue")
        a.shell("once.sh", "@sleepAfter 1h", 'echo >> "$OUT/once"; sleep 600')

        def crash():
            server.crash()
            server.start()

        runner = a.watch()
        a.await_lines("once")
        runner.kill()
        crash()
        assert len(a.runs("once")) == 1
        a.cli("pause", "job")
        crash()
        assert a.json("show", "job")["paused"]
        posted = a.json("post", "job")
        crash()
        assert [job["id"] for job in a.json("jobs")] == [posted["id"]]
