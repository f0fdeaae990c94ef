import json
import os
import subprocess
import sys

import pytest

from runner.sdk import call

MODULE = """
import argparse, asyncio

LIMIT = 3

def greet(who="world"): print("hello", who)
def main(): print(argparse.ArgumentParser().parse_args())
def rows(): yield
def fail(): raise KeyError("boom")

async def later(context):
    await asyncio.sleep(0)
    print("attempt", context.attempt)

class Report:
    def __init__(self): self.title = "built"
    def send(self, to): print(self.title, to)

class NeedsArguments:
    def __init__(self, needed): pass
    @classmethod
    def send(cls): print("class method")
    @staticmethod
    def ping(): print("static method")

report = Report()
"""


@pytest.fixture
def called(tmp_path):
    for path, text in {
        "folder/shop/jobs.py": MODULE,
        "folder/broken.py": "import not_installed",
        "cwd/context.py": "def mine(): print('from the working folder')",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    def run(target, **kwargs):
        command = [sys.executable, call.__file__, target, json.dumps(kwargs) if kwargs else "", tmp_path / "folder"]
        env = {**os.environ, "TASK_ATTEMPT": "2"}
        return subprocess.run(command, cwd=tmp_path / "cwd", env=env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("target", "kwargs", "output"),
    [
        ("shop.jobs:greet", {"who": "you"}, "hello you"),
        ("shop.jobs:main", {}, "Namespace()"),
        ("shop.jobs:later", {}, "attempt 2"),
        ("shop.jobs:Report.send", {"to": "ops"}, "built ops"),
        ("shop.jobs:report.send", {"to": "ops"}, "built ops"),
        ("shop.jobs:NeedsArguments.send", {}, "class method"),
        ("shop.jobs:NeedsArguments.ping", {}, "static method"),
        ("context:mine", {}, "from the working folder"),
    ],
)
def test_calls(called, target, kwargs, output):
    done = called(target, **kwargs)
    assert (done.returncode, done.stdout, done.stderr) == (0, output + "\n", "")


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("resident:build", "no module resident; put it in"),
        ("broken:main", "No module named 'not_installed'"),
        ("shop.jobs:Report.sned", "Report has no 'sned'"),
        ("shop.jobs:LIMIT", "name a function"),
        ("shop.jobs:rows", "would run nothing"),
        ("shop.jobs:fail", "KeyError: 'boom'"),
    ],
)
def test_failures_end_with_their_cause(called, target, cause):
    done = called(target)
    assert done.returncode == 1
    assert cause in done.stderr.splitlines()[-1]
