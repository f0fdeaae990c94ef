"""@onFile, through the installed command."""

import json
import os
import random
import shutil
import subprocess
import time

import pytest

from runner.model.errors import UserError
from runner.testing import Sandbox
from tests.postgres import missing

NOTE = 'echo "${TASK_FILE##*/} $(cat "$TASK_FILE")" >> "$OUT/taken"'


@pytest.fixture
def inbox(project):
    (folder := project.root / "inbox").mkdir()
    return folder


def taken_by_now(project, inbox):
    """What was taken before a file that is dropped now. Files are taken in the order of their arrival."""
    name = f"marker-{os.urandom(4).hex()}.csv"
    (inbox / name).write_text("")
    project.until(lambda: f"{name} " in project.lines("taken"))
    return [line for line in project.lines("taken") if not line.startswith("marker-")]


def test_a_file_is_taken_only_once_its_writer_has_closed_it(project, inbox):
    project.shell("load.sh", "@onFile ../inbox/*.csv", NOTE)
    project.watch()
    with (inbox / "slow.csv").open("w") as file:
        print("first", end="", file=file, flush=True)
        assert taken_by_now(project, inbox) == []
        file.write(",second")
    assert project.await_lines("taken", 2)[1] == "slow.csv first,second"
    assert taken_by_now(project, inbox) == ["slow.csv first,second"]


def test_temporary_names_are_left_out_until_they_are_renamed(project, inbox):
    project.shell("load.sh", "@onFile ../inbox/**", NOTE)
    (inbox / ".~tmp~").mkdir()
    for name in (".a.csv.Xy12Ab", "b.csv.filepart", "~$c.xlsx", ".~tmp~/d.csv"):
        (inbox / name).write_text("x")
    os.mkfifo(inbox / "pipe")
    (inbox / "nowhere").symlink_to("missing")
    project.watch()
    assert taken_by_now(project, inbox) == []
    (inbox / "new/deep").mkdir(parents=True)
    (inbox / ".a.csv.Xy12Ab").rename(inbox / "new/deep/a.csv")
    assert project.await_lines("taken", 2)[1:] == ["a.csv x"]


@pytest.mark.parametrize("script", ["a.sh", "a.py", "class.py"])
def test_odd_names_arrive_byte_for_byte(project, inbox, script):
    names = [b"-rf", b"two\nlines", b"caf\xe9", "ü $(x) `y` *'\"\\".encode(), b"x" * 255]
    remove = 'os.remove(os.environ["TASK_FILE"])'
    bodies = {
        "a.sh": 'rm "$TASK_FILE"',
        "a.py": f"import os\n{remove}",
        "class.py": f"import os, runner\nclass A(runner.Task):\n    def invoke(self, context):\n        {remove}",
    }
    (project.shell if script == "a.sh" else project.python)(script, "@onFile ../inbox/", bodies[script])
    for name in names:
        (inbox / os.fsdecode(name)).touch()
    project.cli("tick")
    assert (os.listdir(inbox), [run["status"] for run in project.runs()]) == ([], ["succeeded"] * len(names))


def test_which_changes_make_a_new_job_while_no_runner_is_up(project, inbox, either):
    project.shell("load.sh", "@onFile ../inbox/*.csv", NOTE)
    names = ["again", "chmod", "edited", "linked", "renamed", "untouched"]
    for name in names:
        (project.root / f"{name}.csv").write_text("1")
        shutil.copy2(project.root / f"{name}.csv", inbox)
    project.cli("tick")
    assert project.lines("taken") == [f"{name}.csv 1" for name in names]
    (inbox / "again.csv").unlink()
    shutil.copy2(project.root / "again.csv", inbox)
    (inbox / "chmod.csv").chmod(0o600)
    (inbox / "edited.csv").write_text("2")
    os.link(inbox / "linked.csv", project.root / "link")
    (inbox / "renamed.csv").rename(inbox / "to.csv")
    project.cli("tick")
    project.cli("tick")
    assert sorted(project.lines("taken")[len(names) :]) == ["again.csv 1", "edited.csv 2", "to.csv 1"]


def test_a_file_that_its_run_moved_away_is_new_when_it_is_moved_back(project, inbox):
    project.shell("load.sh", "@onFile ../inbox/*.csv", f'{NOTE}; mv "$TASK_FILE" "$OUT"')
    (inbox / "a.csv").write_text("1")
    project.cli("tick")
    (project.out / "a.csv").rename(inbox / "a.csv")
    project.cli("tick")
    assert project.lines("taken") == ["a.csv 1"] * 2


def test_the_files_of_a_folder_that_was_away_are_not_taken_again(project, inbox, either):
    project.shell("load.sh", "@onFile ../inbox/*.csv", NOTE)
    (inbox / "a.csv").write_text("1")
    runner = project.watch()
    project.await_lines("taken")
    away = inbox.rename(project.root / "away")
    runner.logged("inbox cannot be searched")
    assert "inbox cannot be searched" in project.json("check")["warnings"][0]["message"]
    inbox.mkdir()  # As an empty mount point.
    runner.logged("works again")
    (away / "b.csv").write_text("2")
    away.rename(inbox)
    assert project.await_lines("taken", 2) == ["a.csv 1", "b.csv 2"]  # The older one would have come first.


def test_files_wait_through_a_pause_and_a_failed_one_can_be_retried(project, inbox):
    project.shell("load.sh", "@onFile ../inbox/*.csv @retries 0", f'[ -e "$OUT/mended" ] && {NOTE}')
    project.watch()
    project.cli("pause", "load")
    (inbox / "a.csv").write_text("1")
    (job,) = project.until(lambda: project.json("jobs"))
    assert (job["payload"], job["waits_for"]) == ({"file": str(inbox / "a.csv")}, "its task is paused")
    project.cli("resume", "load")
    project.until(lambda: project.json("jobs", "--status", "failed"))
    (project.out / "mended").touch()
    project.cli("jobs", "retry", job["id"])
    assert project.await_lines("taken") == ["a.csv 1"]


def test_each_file_gets_one_job_through_kills(project, inbox, either):
    project.shell("load.sh", "@onFile ../inbox/*.csv")
    project.watch().stop()
    project.cli("pause", "load")
    paths, rng = [inbox / f"{number}.csv" for number in range(3000)], random.Random(15)
    for path in paths:
        path.touch()
    for _ in range(4):
        runner = project.watch()
        time.sleep(rng.random() / 5)  # It only varies the moment of the kill.
        runner.kill()
    project.cli("tick")
    assert sorted(job["payload"]["file"] for job in project.json("jobs", "--limit", 10_000)) == sorted(map(str, paths))


def test_a_post_sets_the_variable_only_for_a_task_that_takes_files(project, inbox):
    for name, tag in (("files.sh", "@onFile ../inbox/"), ("other.sh", "@queue")):
        project.shell(name, tag, f'echo "{name} ${{TASK_FILE-unset}}" >> "$OUT/seen"')
    project.cli("tick")
    for name, file in (("files", "/a"), ("files", 7), ("files", "\0"), ("files", "\ud800"), ("other", "/a")):
        project.cli("post", name, "--payload", json.dumps({"file": file}))
    project.cli("tick")
    assert sorted(project.lines("seen")) == ["files.sh "] * 3 + ["files.sh /a", "other.sh unset"]


def test_a_later_step_gets_the_path_as_an_input(project, inbox):
    project.shell("load.sh", "@onFile ../inbox/")
    project.shell("archive.sh", "@after load @input file", 'echo "$INPUT_FILE ${TASK_FILE-unset}" >> "$OUT/seen"')
    (inbox / "a.csv").touch()
    project.cli("tick")
    assert project.lines("seen") == [f"{inbox}/a.csv unset"]


def test_the_test_fixture_runs_a_task_with_a_file(project, inbox):
    project.shell("load.sh", "@onFile /nowhere/*.csv", 'cat "$TASK_FILE"')
    project.shell("other.sh", "@queue")
    (inbox / "a.csv").write_text("rows")
    with Sandbox(project.tasks) as sandbox:
        assert sandbox.run("load", file=inbox / "a.csv").stdout == "rows"
        with pytest.raises(UserError, match="takes no files"):
            sandbox.run("other", file=inbox / "a.csv")


def test_a_copy_by_rsync_is_one_job(project, inbox):
    if not shutil.which("rsync"):
        missing("rsync")
    project.shell("load.sh", "@onFile ../inbox/", 'echo "${TASK_FILE##*/} $(wc -c < "$TASK_FILE")" >> "$OUT/taken"')
    project.watch()
    (project.root / "big").write_bytes(bytes(400_000))
    subprocess.run(["rsync", "-a", "--bwlimit=200", project.root / "big", inbox], check=True)
    assert project.await_lines("taken") == ["big 400000"]
