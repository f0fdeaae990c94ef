import json

import pytest

from runner.config.settings import load_settings
from runner.model.errors import UserError, WrongUse
from runner.model.task import Origin

TOML = "scriptrunner.toml"


def test_a_flag_beats_the_file_and_the_file_a_variable(folder, monkeypatch):
    for name, value in {"MAX_PARALLEL": "1", "LOG_LEVEL": "error", "START_PAUSED": "yes", "WEB": ""}.items():
        monkeypatch.setenv(f"SCRIPTRUNNER_{name}", value)
    folder.write(TOML, '\ufeffMax-Parallel = 2\r\nlog_level = "DEBUG"\r\nlog_file = "../log"\r\nweb = 80\r\n'.encode())
    settings = load_settings({"max_parallel": 3, "log_level": None})
    assert (settings.max_parallel, settings.log_level, settings.start_paused, settings.web) == (3, "debug", True, "80")
    assert (settings.tasks, settings.log_file) == (str(folder.path), str(folder.path.parent / "log"))


def test_the_state_folder_follows_the_unresolved_path_or_the_project(folder, tmp_path, monkeypatch):
    states = set()
    for release in ("one", "two"):
        (tmp_path / release).mkdir()
        (tmp_path / "current").unlink(missing_ok=True)
        (tmp_path / "current").symlink_to(release)
        monkeypatch.chdir(tmp_path / "current")
        monkeypatch.setenv("PWD", str(tmp_path / "current"))
        settings = load_settings({"tasks": "./tasks/"})
        assert (settings.tasks, settings.state_given) == (f"{tmp_path}/current/tasks", False)
        states.add(settings.state)
    assert len(states) == 1
    assert load_settings({"tasks": "a-b"}).state != load_settings({"tasks": "a/b"}).state
    assert load_settings({"project": "shop"}).state == f"{tmp_path}/state/scriptrunner/shop"
    assert not (tmp_path / "state").exists()
    monkeypatch.setenv("PWD", "/")
    assert load_settings({"state": "s"}).state == f"{tmp_path}/two/s"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"database": "postgresql://me:hunter2@db/x"}, "needs a project"),
        ({"database": "mysql://me:hunter2@db/x"}, "--database: the value is not a postgresql:// URL"),
        ({"max_parallel": 0}, "--max-parallel"),
        ({"state": "tasks/state"}, "inside the task folder"),
        ({"project": "../x"}, "--project"),
    ],
)
def test_wrong_flags(folder, flags, message):
    with pytest.raises(WrongUse, match=message) as refusal:
        load_settings(flags)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_paralel = 3", ":2: unknown setting max_paralel; did you mean max_parallel?"),
        ("[task.a]", ":2: unknown setting task; did you mean tasks?"),
        ("keep_for = 30", ":2: keep_for: '30' needs a unit"),
        ("keep_for = 30d", ":2: not valid TOML"),
        ("timezone = “UTC”", "straight quotes"),
        ('timezone = "Mars"', ":2: timezone: unknown time zone"),
        ("[queues]\nmail = 0", ":2: queues"),
        ("[env]\nA = 'b'", ":2: env holds only [env.NAME] tables"),
        ("[env.other]\nrecursiv = true", ":3: unknown setting recursiv"),
        ("[[tasks]]", ":2: tasks holds only tables"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a." * 50_000 + "a = 1", "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_the_file(folder, text, message):
    folder.write(TOML, f"# settings\n{text}\n")
    with pytest.raises(UserError) as refusal:
        load_settings({})
    assert str(refusal.value).startswith("tasks/scriptrunner.toml:")
    assert message in str(refusal.value)


def test_tasks_in_the_file(folder):
    folder.write("bin/report.py", "#!/usr/bin/python3\n")
    folder.write(
        TOML,
        """
        cwd = "/srv"
        [tasks."db/vacuum"]
        command = ["@python", "-c", "print('a b')"]
        schedule = ["daily", "every 5m"]
        retry_delay = "1m"
        until = 2100-01-01
        env = { N = 1 }
        [tasks.report]
        title = "The report"
        script = "bin/report.py"
        args = ["a b"]
        enabled = false
        [tasks.prune]
        call = "shop.jobs:Pruner.run"
        kwargs = { days = 7, since = 2020-01-01 }
        after = "report"
        """,
    )
    listing = folder.scan()
    vacuum, prune, report = (entry.spec for entry in listing.entries.values())
    assert (folder.problems(), listing.ignored) == ([], ())
    assert (vacuum.source.origin, vacuum.source.line, vacuum.group, vacuum.cwd) == (Origin.SETTINGS, 2, "db", "/srv")
    assert vacuum.source.command == """@python -c 'print('"'"'a b'"'"')'"""
    assert (vacuum.timing.schedules, vacuum.retry_delay, vacuum.env) == (("daily", "every 5m"), 60_000, (("N", "1"),))
    assert (report.title, report.args, report.enabled) == ("The report", ("a b",), False)
    assert (report.source.script, report.source.shebang) == (f"{folder.path}/bin/report.py", ("/usr/bin/python3",))
    assert (json.loads(prune.source.kwargs), prune.after) == ({"days": 7, "since": "2020-01-01"}, ("report",))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('command = "x"\nshedule = "daily"', ":3: unknown key shedule; did you mean schedule?"),
        ('command = "x"\nauthor = "me"', ":3: unknown key author"),
        ('command = "x"\ntimeout = 30', ":3: timeout: '30' needs a unit"),
        ('command = "x"\nargs = [["a"]]', ":3: args cannot hold"),
        ('command = "x"\ncall = "a:b"', ":3: a task has one of"),
        ('call = "a.b"', ":2: call names a module"),
        ('script = "gone.sh"', ":2: script tasks/gone.sh cannot be read"),
        ('comand = "x"', ":1: [tasks.a] has no command, script or call, and names no task of the folder; is comand"),
        ('[tasks.a.sh]\ncommand = "x"', ":2: unknown key sh; a name with a dot needs quotes"),
    ],
)
def test_a_mistake_in_one_task_spares_the_others(folder, lines, message):
    folder.write(TOML, f'[tasks.a]\n{lines}\n[tasks.b]\ncommand = "true"\n')
    [problem] = folder.problems()
    assert problem.startswith(f"tasks/scriptrunner.toml{message}")
    assert folder.scan().entries["b"].problems == ()


def test_kwargs_cannot_be_given_to_a_script(folder):
    folder.write("a.sh", "# @task\n")
    folder.write(TOML, '[tasks."a.sh"]\nkwargs = { a = [1] }\n')
    assert folder.problems() == ["tasks/scriptrunner.toml:2: kwargs goes with call; add that"]


def test_an_overlay_changes_settings_tables_and_scripts(folder):
    folder.write("backup.sh", "# @task\n# @cron daily\n# @nice 5\n")
    folder.write(
        TOML,
        """
        notify = "json://localhost"
        queues = { mail = 1, sms = 2 }
        [tasks.a]
        command = "true"
        schedule = "daily"
        env = { A = "1", B = "1" }
        [env.staging]
        notify = []
        queues = { mail = 5 }
        [env.staging.tasks.a]
        every = "5m"
        env = { B = "2" }
        [env.staging.tasks."backup.sh"]
        schedule = "manual"
        """,
    )
    plain, staging = folder.scan(), folder.scan(env="staging")
    assert (plain.settings.notify, staging.settings.notify) == (("json://localhost",), ())
    assert staging.settings.queues == (("mail", 5), ("sms", 2))
    assert [entry.spec.timing.schedules for entry in plain.entries.values()] == [("daily",), ("daily",)]
    assert [entry.spec.timing.schedules for entry in staging.entries.values()] == [("every 5m",), ("manual",)]
    assert (staging.entries["a"].spec.env, staging.entries["backup.sh"].spec.nice) == ((("A", "1"), ("B", "2")), 5)
    with pytest.raises(UserError, match=r"no \[env.prod\]; choose one of staging"):
        folder.scan(env="prod")


@pytest.mark.parametrize(
    "table",
    [
        '[tasks."db/backup"]\nschedule = "daily"',
        '[tasks.backup.sh]\nschedule = "daily"',
        '[tasks."db/bakup.sh"]\nschedule = "daily"',
        '[tasks."db/backup.sh"]\nschedule = [["daily"]]',
    ],
)
def test_a_slip_in_the_table_that_schedules_a_script_makes_no_loop(folder, table):
    folder.write("db/backup.sh", "# @task\n")
    folder.write("poll.sh", "# @task\n")
    folder.write("scriptrunner.toml", table)
    backup, poll = folder.scan().entries.values()
    assert ("would run as a loop" in backup.problems[0].message, poll.problems) == (True, ())
