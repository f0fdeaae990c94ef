import subprocess
import sys

DAEMON = """
import os, subprocess, sys, runner

state = sys.argv[1]
runner.post("a", 1, state=state).state
parent_alive, held = os.pipe()
if os.fork():
    os._exit(0)
os.close(held)
os.read(parent_alive, 1)
runner.post("a", 2, state=state)
# The last connection to close deletes the log.
look = f"import sqlite3; db = sqlite3.connect('{state}/state.db'); db.execute('SELECT * FROM jobs'); db.close()"
subprocess.run([sys.executable, "-c", look], check=True)
print(runner.post("a", 3, state=state).state, flush=True)
os._exit(0)  # As when it is killed.
"""


def test_a_child_that_outlives_its_parent_loses_no_post(project):
    project.shell("a.sh", "@queue")
    project.cli("tick")
    done = subprocess.run([sys.executable, "-c", DAEMON, project.state], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ready\n", "")
    assert [job["payload"] for job in project.json("jobs")] == [1, 2, 3]
