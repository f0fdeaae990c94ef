"""What is kept of a run's output, what is masked in it, and which line becomes its error."""

import pytest

LOGGED = """\
#!/bin/bash
# @task
# @schedule manual
exec > >(while read l; do %s echo "$(date +%%Y) $l"; done) 2>&1
seq 300
echo "disk full" >&2
exit 1
"""


def test_a_logging_pipe_keeps_every_line(project):
    project.write("a.sh", LOGGED % "")
    project.cli("run", "a", code=1)
    project.until(lambda: project.cli("logs", "a").stdout.endswith(" disk full\n"))
    assert len(project.cli("logs", "a").stdout.splitlines()) == 301


@pytest.mark.parametrize("watching", [True, False])
def test_output_long_after_the_exit_is_kept_and_holds_nothing_up(project, watching):
    project.write("a.sh", LOGGED % 'until [ -e "$OUT/go" ]; do sleep 0.01; done;')
    if watching:
        project.watch()
    project.cli("run", "a", code=1)
    assert project.cli("logs", "a").stdout == ""
    (project.out / "go").touch()
    project.until(lambda: len(project.cli("logs", "a").stdout.splitlines()) == 301)


def test_a_daemons_output_is_read_while_it_lives_and_no_runner_is_up(project):
    project.shell("a.sh", "@schedule manual", '(until [ -e "$OUT/go" ]; do sleep 0.01; done; echo up; sleep 99) &')
    project.cli("run", "a")
    (project.out / "go").touch()
    project.until(lambda: project.cli("logs", "a").stdout == "up\n")


@pytest.mark.parametrize("shell", ["bash", "dash"])
def test_secrets_are_masked_without_a_tag(project, shell):
    project.write(".env", 'DB_PASSWORD="it\'s s3cret!"\nURL=mysql://app:pass%2Fword9@db/shop\nKEY_FILE=/etc/key.pem\n')
    project.write("_bootstrap.sh", "set -x; export API_TOKEN=from-the-hook")
    body = 'set -x; : "$DB_PASSWORD" "$URL" $KEY_FILE $API_TOKEN pass/word9 ftp://me:pw@h; exit 3'
    project.shell("a.sh", f"@schedule manual @interpreter {shell}", body)
    shown = project.cli("run", "a", code=3).stderr + project.cli("logs", "a").stdout + project.cli("why", "a").stdout
    assert "mysql://app:***@db/shop /etc/key.pem *** *** ftp://me:***@h" in shown.replace("'", "")
    assert not [text for text in ("s3cret", "word9", "from-the-hook") if text in shown]


@pytest.mark.parametrize(
    "body", ["cat data/in.csv", "./data/in.csv.sh", ". ./data/in.csv", "python3 -c \"open('data/in.csv')\""]
)
def test_a_relative_path_beside_the_script_points_to_cwd(project, body):
    project.write("data/in.csv", "")
    project.write("data/in.csv.sh", "")
    project.shell("a.sh", "@schedule manual", body)
    assert "`@cwd .`" in project.cli("run", "a", code=None).stderr
    assert "`@cwd .`" in project.runs("a")[0]["reason"]


@pytest.mark.parametrize("body", ["cat data/other.csv", "echo data/in.csv is wrong >&2; exit 1", "no-such-program"])
def test_other_failures_get_no_such_hint(project, body):
    project.write("data/in.csv", "")
    project.shell("a.sh", "@schedule manual", body)
    project.cli("run", "a", code=None)
    (run,) = project.runs("a", "failed")
    assert "@cwd" not in run["reason"]
