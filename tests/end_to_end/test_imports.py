"""Most tests fork their commands from a process that has imported everything, which would hide a missing import."""

from runner.cli import scriptrunner


def test_each_command_makes_its_own_imports(project):
    project.forks_commands = False
    project.shell("a.sh", "@schedule daily @queue", "echo hello")
    lines = ["run a", "rerun 1", "backfill a --from 2020-01-01 --until 2020-01-01", "tick", "list", "show a", "why a"]
    lines += ["runs", "logs a", "hosts", "check", "next a", "pause a", "resume a", "restart a", "post a --delay 1h"]
    lines += ["jobs", "stop a", "audit", "token add ci", "new b", "service", "completion bash"]
    refused = {"login": "no runner is up", "test-alert": "nowhere to go"}
    refused |= {"copy-state": "database", "watch nowhere": "no such"}
    assert {line.split()[0] for line in (*lines, *refused)} == set(scriptrunner.commands)
    for line in lines:
        project.cli(*line.split())
    for line, cause in refused.items():
        done = project.cli(*line.split(), code=None)
        assert done.returncode and cause in done.stderr and "Traceback" not in done.stderr, done.stderr
