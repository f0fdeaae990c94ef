"""Crontabs, run-parts folders and tasks from scriptrunner.toml."""

import os
import pwd
import sys
import tempfile

import pytest

from tests.harness import Project

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can run as another user")


def environment(text):
    return {name: value for name, _, value in (line.partition("=") for line in text.splitlines())}


def test_a_line_gets_crons_environment_and_its_files_variables(project):
    project.write(".env", "FROM_ENV=yes\n")
    project.write("my.crontab", f'HOME={project.out}\nA = " $B "\n# @task line\n0 0 1 1 * env\nLATER=1')
    found = environment(project.cli("run", "line").stdout)
    assert {name: value for name, value in found.items() if not name.startswith(("TASK_", "LANG", "LC_"))} == {
        "HOME": str(project.out),
        "PWD": str(project.out),
        "LOGNAME": pwd.getpwuid(os.geteuid()).pw_name,
        "SHELL": "/bin/sh",
        "PATH": "/usr/bin:/bin",
        "A": " $B ",
        "FROM_ENV": "yes",
    }
    project.write("scriptrunner.toml", "inherit_env = true\n")
    assert environment(project.cli("run", "line").stdout)["OUT"] == str(project.out)


def test_percent_is_stdin_and_a_bad_line_affects_only_itself(project):
    project.write(
        "crontab", "61 * * * * bad\nSHELL=/bin/bash\n# @task line\n@daily cat; echo ${BASH:+bash} 5\\%%one%two"
    )
    assert project.cli("run", "line").stdout == "one\ntwo\nbash 5%\n"
    assert [problem["line"] for problem in project.json("check", code=1)["problems"]] == [1]


def test_reboot_runs_once_a_boot(project):
    project.write("crontab", f"@reboot echo up >> {project.out}/boot\n")
    for _ in range(2):
        project.cli("tick")
    assert project.lines("boot") == ["up"]


def test_run_parts_scripts_go_one_at_a_time_by_name_from_the_root(project):
    for name in ("20-b", "10-a", "30-c"):
        project.write(
            f"cron.daily/{name}",
            f"#!/bin/sh\n# @task\n# @schedule asap\nexec >> {project.out}/ran; echo {name} $PWD; sleep 0.1; echo",
        )
    project.cli("tick")
    assert project.lines("ran") == ["10-a /", "", "20-b /", "", "30-c /", ""]


@as_root
def test_a_system_line_runs_as_its_user_with_nothing_of_the_runners():
    with tempfile.TemporaryDirectory() as root, Project(root) as project:
        os.chmod(root, 0o755)
        project.write("cron.d/job", "# @task line\n@daily nobody id -u; id -G; env; echo progress=5 >> $TASK_REPORT\n")
        user, groups, *rest = project.cli("run", "line").stdout.splitlines()
        nobody = pwd.getpwnam("nobody")
        assert (user, groups) == (str(nobody.pw_uid), str(nobody.pw_gid))
        assert environment("\n".join(rest)).keys().isdisjoint({"OUT", "TASK_STATE_DIR"})
        assert project.runs()[0]["progress"] == 5


def test_an_unknown_user_never_runs(project):
    project.write("cron.d/job", f"# @task line\n@daily no-such-user touch {project.out}/ran\n")
    assert "no-such-user" in project.cli("run", "line", code=1).stderr
    assert not (project.out / "ran").exists()


def test_settings_tables_run_commands_scripts_and_calls_with_overlays(project):
    project.write("_jobs.py", "class Report:\n    def send(self, to):\n        print('to', to)\n")
    project.write("_plain.sh", 'echo "$1|$2"\n')
    project.write(
        "scriptrunner.toml",
        """
        [tasks.command]
        command = "@python -c 'import sys; print(sys.executable)'"
        schedule = "manual"
        [tasks.script]
        script = "_plain.sh"
        args = ["a b", "$c"]
        schedule = "manual"
        [tasks.call]
        call = "_jobs:Report.send"
        kwargs = { to = "staging" }
        schedule = "manual"
        [env.live.tasks.call]
        kwargs = { to = "live" }
        """,
    )
    assert os.path.samefile(project.cli("run", "command").stdout.strip(), sys.executable)
    assert project.cli("run", "script").stdout == "a b|$c\n"
    assert project.cli("run", "call").stdout == "to staging\n"
    assert project.cli("run", "call", "--env", "live").stdout == "to live\n"


def test_tags_say_how_a_run_starts(project):
    project.write("sub/_secrets", "TOKEN=hunter2-hunter2\n")
    tags = "@schedule manual @cwd . @env A=b @envFile _secrets @secret TOKEN @nice 7 @args x 'y z'"
    project.shell("sub/a.sh", tags, 'echo "$PWD $A $2 $(nice) $TOKEN"; exit 4')
    *words, token = project.cli("run", "sub/a", code=4).stdout.split()
    assert words == [str(project.tasks / "sub"), "b", "y", "z", str(min(os.nice(0) + 7, 19))]
    assert "hunter2" not in token + project.cli("show", "sub/a").stdout


def test_a_password_in_a_command_is_in_no_listing(project):
    project.write("crontab", "# @task dump\n@daily mysqldump -u me -phunter2 shop\n")
    for command in (["check", "--json"], ["list", "--json"], ["show", "dump"]):
        shown = project.cli(*command).stdout
        assert "mysqldump" in shown and "hunter2" not in shown
