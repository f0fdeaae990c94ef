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


# It forks while another thread's first call is held up in the middle of loading the store.
FORK_WHILE_LOADING = """
import os, signal, sys, threading, time, runner

state, call = sys.argv[1:]
use = {"post": lambda: runner.post("a", state=state), "job": lambda: runner.job(1, state=state)}[call]
is_loading = threading.Event()

def hold_up(event, args):
    if event == "import" and args[0] == "runner.operations.project" and not is_loading.is_set():
        is_loading.set()
        time.sleep(0.1)

sys.addaudithook(hold_up)
threading.Thread(target=use).start()
assert is_loading.wait(30)
if not os.fork():
    signal.alarm(20)
    use()
    os._exit(0)
print(os.wait()[1])
"""


def test_a_child_that_is_forked_during_another_threads_first_call_does_not_hang(project):
    project.shell("a.sh", "@queue")
    project.cli("tick")
    for call in ("post", "job"):
        command = [sys.executable, "-W", "ignore", "-c", FORK_WHILE_LOADING, project.state, call]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stdout == "0\n", done.stderr
