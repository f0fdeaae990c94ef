"""`restart`, and loops whose script has changed or gone."""

from tests.harness import Project, is_alive

WORKER = """
import os, runner, time

class Job(runner.Task):
    def invoke(self, context):
        with open(os.environ["OUT"] + "/jobs", "a") as file:
            print(os.getpid(), os.getppid(), file=file)
        while os.path.exists(os.environ["OUT"] + "/hang"):
            time.sleep(0.02)
"""


def test_loops(either):
    project = either
    project.shell("serve.sh", "@sleepAfter 1h", "echo old >>$OUT/serve; sleep 100")
    project.shell("nap.sh", "@sleepAfter 1h", "echo >>$OUT/nap")
    project.watch()
    project.await_runs("nap", "succeeded")
    assert project.cli("restart", "nap").stdout == "restarted nap.sh: nothing was running; it starts again now\n"
    project.await_lines("nap", 2)

    def listed():
        return next((task for task in project.json("list") if task["name"] == "serve.sh"), None)

    project.await_lines("serve")
    (project.tasks / "serve.sh").touch()
    assert not listed()["outdated"]
    project.shell("serve.sh", "@sleepAfter 1h", "echo new >>$OUT/serve; sleep 100")
    project.until(lambda: listed()["outdated"])
    assert "(old version)" in project.cli("list").stdout
    assert "an old version of its script; `scriptrunner restart serve.sh`" in project.cli("why", "serve").stdout

    assert "stopped run" in project.cli("restart", "serve").stdout
    assert project.await_lines("serve", 2) == ["old", "new"]
    assert not listed()["outdated"]
    assert project.runs("serve")[0]["reason"] == "restarted on request"
    assert [entry["action"] for entry in project.json("audit", "serve")][0] == "restart"

    (project.tasks / "serve.sh").unlink()
    project.until(lambda: listed()["removed"])
    assert "(file removed)" in project.cli("list").stdout
    assert "Its file is gone" in project.cli("show", "serve").stdout
    project.cli("stop", "serve")
    assert listed() is None


def test_a_class_task_on_another_host(project, postgres, tmp_path):
    with Project(tmp_path / "other") as other:
        for host in (project, other):
            host.env |= {"SCRIPTRUNNER_DATABASE": postgres.url, "SCRIPTRUNNER_PROJECT": "restarted-elsewhere"}
            host.python("job.py", "@queue @retries 0", WORKER)
        other.watch()
        project.cli("post", "job")
        project.await_runs("job", "succeeded")
        project.cli("restart", "job")
        idle_and_its_interpreter = list(map(int, other.lines("jobs")[0].split()))
        other.until(lambda: not any(map(is_alive, idle_and_its_interpreter)))

        (other.out / "hang").touch()
        project.cli("post", "job")
        other.await_lines("jobs", 2)
        project.cli("restart", "job")
        assert len({pid for line in other.await_lines("jobs", 3) for pid in line.split()}) == 6
        (other.out / "hang").unlink()
        project.await_runs("job", "succeeded", 2)
        assert [(run["status"], run["attempt"]) for run in project.runs("job")[1:]] == [
            ("stopped", 1),
            ("succeeded", 1),
        ]
