"""A process that outlives a run sees what a new one would see now, and is kept while nothing has changed."""

import os
import shutil
import signal
import sqlite3
import ssl
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest

from runner.launcher.process.files import PACKAGE
from tests.harness import is_alive

CLASS = "import os, runner\nclass A(runner.Task):\n    def invoke(self, context): {}\n"
SHOW = "import os, state; print(state.value, state.pid)"


def swap(link, target):
    os.symlink(target, f"{link}.new")
    os.replace(f"{link}.new", link)


@pytest.fixture(params=["preload", "class", "cold class", "class under a preload", "bootstrap of a class"])
def loading(request, rig):
    """Makes a program whose long-lived process sets `value` with the given code."""

    def make(code, each_run="pass", **fields):
        rig.write("state.py", f"import os, sys, pathlib\npid = os.getpid()\n{code}")
        if "preload" in request.param:
            rig.write("_preload.py", "import state")
        if "bootstrap" in request.param:
            rig.write("_bootstrap.py", "import state")
        if request.param == "preload":
            return rig.program("a.py", f"{SHOW}; {each_run}", **fields)
        text = "import state\n" + CLASS.format(f"{SHOW}; {each_run}")
        return rig.program("a.py", text, persistent=True, warm="cold" not in request.param, **fields)

    return make


def value_twice(rig, program):
    first, second = rig.run(program), rig.run(program)
    assert first.out == second.out != "", first.err
    return first.out.split()[0]


SWAP = "ln -sfn two current"
DATABASE = "import sqlite3\nc = sqlite3.connect({})\nvalue = c.execute('pragma user_version').fetchone()[0]\nc.close()"
CHANGES = {
    "read": ("value = open('current/key').read()", "echo -n 2 > one/key"),
    "read through a link": ("value = pathlib.Path('current/key').read_text()", SWAP),
    "resolved": ("value = open(os.path.realpath('current') + '/key').read()", SWAP),
    "tested for": ("value = 1 + pathlib.Path('flag').exists()", "touch flag"),
    "not found": ("try: value = open('late').read()\nexcept OSError: value = 1", "echo -n 2 > late"),
    "listed": ("import glob\nvalue = len(glob.glob('one/k*'))", "touch one/key2"),
    "imported": ("sys.path.append(os.path.realpath('current'))\nfrom app import value", SWAP),
    "entered": ("os.chdir('current')\nvalue = open('key').read()", SWAP),
    "entered and imported": (
        "os.chdir('current'); sys.path.insert(0, os.getcwd())\nfrom app import value",
        SWAP,
    ),
    "database": (DATABASE.format("'current/db'"), SWAP),
    "database by URI": (DATABASE.format("'file:current/db?mode=ro', uri=True"), "mv two/db one/db"),
    "read by a child": ("import subprocess\nvalue = int(subprocess.check_output(['cat', 'current/key']))", SWAP),
    "read by a shell": ("value = int((p := os.popen('cat <one/key')).read()); p.close()", "echo -n 2 > one/key"),
    "child's folder": (
        "import subprocess\nvalue = int(subprocess.check_output('cat k*', shell=1, cwd='current'))",
        SWAP,
    ),
    "opened for update": ("with open('one/key', 'r+') as f: value = f.read()", "echo -n 2 > one/key"),
    "size": ("value = os.path.getsize('one/key')", "echo 2 > one/key"),
    "size by pathlib": ("value = pathlib.Path('one/key').stat().st_size", "echo 2 > one/key"),
    "module missed": ("try: from mine import value\nexcept ImportError: value = 1", "echo value=2 > tasks/mine.py"),
    "submodule missed": (
        "sys.path.append(os.getcwd())\ntry: from one.local import value\nexcept ImportError: value = 1",
        "echo value=2 > one/local.py",
    ),
}


@pytest.fixture
def releases(rig):
    for number, name in enumerate(("one", "two"), 1):
        (rig.root / name).mkdir()
        (rig.root / name / "key").write_text(str(number))
        (rig.root / name / "app.py").write_text(f"value = {number}\ndef main(): print(value)")
        with closing(sqlite3.connect(rig.root / name / "db")) as database:
            database.execute(f"pragma user_version = {number}")
    (rig.root / "current").symlink_to("one")
    return rig.root / "current"


@pytest.mark.parametrize("case", CHANGES)
def test_a_change_to_what_was_looked_at_is_seen_by_the_next_run(rig, releases, loading, case):
    code, change = CHANGES[case]
    program = loading(code)
    assert value_twice(rig, program) == "1"
    subprocess.run(change, shell=True, cwd=rig.root, check=True)
    assert value_twice(rig, program) == "2"


def test_a_class_or_preload_follows_its_working_folder(rig, releases, loading):
    program = loading("value = os.path.basename(os.getcwd())", cwd=str(releases))
    assert value_twice(rig, program) == "one"
    swap(releases, "two")
    assert value_twice(rig, program) == "two"


def test_a_call_follows_its_working_folder_even_when_forked_ahead(rig, releases):
    call = {"script": f"{PACKAGE}/sdk/call.py", "signature": (), "args": ("app:main", "{}", str(rig.tasks))}
    program = rig.program("a.py", "", cwd=str(releases), **call)
    assert [rig.run(program).out for _ in range(3)] == ["1\n"] * 3
    swap(releases, "two")
    shutil.rmtree(rig.root / "one")
    assert rig.run(program).out == "2\n"


def test_a_certificate_that_openssl_read_is_followed(rig, loading):
    certifi = pytest.importorskip("certifi")
    with open(certifi.where()) as file:
        pems = [text[text.index(ssl.PEM_HEADER) :] + ssl.PEM_FOOTER for text in file.read().split(ssl.PEM_FOOTER)[:2]]
    program = loading("import ssl\nvalue = len(ssl.create_default_context(cafile='ca').get_ca_certs())")
    for count in (1, 2):
        (rig.root / "ca").write_text("\n".join(pems[:count]) + "\n")
        assert value_twice(rig, program) == str(count)


def test_its_own_logs_and_databases_cost_no_process(rig, loading):
    code = """import logging, sqlite3
logging.basicConfig(filename='log')
value = os.path.exists('db'), os.path.exists('log'), len(open('/proc/self/stat').read())
sqlite3.connect('db').execute('create table if not exists t(a)').connection.close()"""
    work = "state.logging.error('e'); state.sqlite3.connect('db').executescript('insert into t values (1)')"
    program = loading(code, f"{work}; open('tasks/out' + os.environ['TASK_RUN_ID'], 'w')")
    assert len({rig.run(program).out for _ in range(4)} - {""}) == 1


def test_a_class_that_saves_its_own_state_keeps_its_process(rig):
    (rig.root / "saved").write_text("0")
    save = "print(os.getpid()); open('new', 'w').write(str(context.run_id)); os.replace('new', 'saved')"
    program = rig.program("a.py", "open('saved').read()\n" + CLASS.format(save) + "os.listdir()", persistent=True)
    assert len({rig.run(program).out for _ in range(4)} - {""}) == 1


@pytest.mark.parametrize(
    ("setup", "work"),
    [
        ("log = handlers.RotatingFileHandler('log', backupCount=1)", "log.doRollover()"),
        ("file = open('saved', 'r+')", "file.write('more'); file.flush()"),
        ("pathlib.Path('saved').exists()", "os.system('echo more >> saved')"),
        ("helper = subprocess.Popen(['tail', '-f', 'saved', '-n0', '-s9'], stdout=-3)", "os.system('echo >> saved')"),
    ],
)
def test_a_class_keeps_its_process_when_a_file_that_it_never_read_changes(rig, setup, work):
    (rig.root / "saved").write_text("0")
    text = f"import pathlib, subprocess\nfrom logging import handlers\n{setup}\n"
    program = rig.program("a.py", text + CLASS.format(f"print(os.getpid()); {work}"), persistent=True)
    (pid,) = {rig.run(program).out for _ in range(4)}
    for child in psutil.Process(int(pid)).children():
        child.kill()


def test_an_inactive_class_sees_a_change_to_what_its_bootstrap_read(rig):
    rig.write("_bootstrap.py", "import os\non = os.path.exists('on')\ndef active(): return on")
    program = rig.program("a.py", CLASS.format("pass"), persistent=True)
    assert rig.run(program).status == "skipped"
    (rig.root / "on").touch()
    assert rig.run(program).status == "succeeded"


@pytest.mark.parametrize("victim", ["parent", "spare", "class"])
def test_a_suspended_process_is_replaced(rig, victim):
    text = CLASS.format("print('ran')") if victim == "class" else "print('ran')"
    program = rig.program("a.py", text, persistent=victim == "class")
    if victim == "class":
        rig.run(program)
    else:
        rig.link.prepare([program], int(time.time() * 1000) + 4000)
    rig.until(lambda: len(rig.launcher.children(recursive=True)) == 2)
    frozen = rig.launcher.children(recursive=True)[victim != "parent"]
    frozen.send_signal(signal.SIGSTOP)
    assert [rig.run(program).out for _ in range(3)] == ["ran\n"] * 3
    rig.until(lambda: not is_alive(frozen.pid))


def test_a_suspended_run_is_left_alone(rig):
    run = rig.start(rig.program("a.py", "import os\nprint(os.getpid())\nos.kill(os.getpid(), 19)\nprint('on')"))
    process = psutil.Process(int(rig.printed(run)))
    rig.until(lambda: process.status() == psutil.STATUS_STOPPED)
    rig.run(rig.program("b.py", ""))
    process.resume()
    assert rig.wait(run).out.endswith("on\n")


UPGRADE = """
import os, shutil, sys
from pathlib import Path
from runner.launcher.client import LauncherClient
from tests.launcher.rig import Rig

rig, package = Rig(sys.argv[1]), Path(sys.argv[1], "site/runner")
env = {"PYTHONPATH": str(package.parent)}
rig.write("jobs.py", "def job(context): print(context.attempt)")
call = f"{package}/sdk/call.py"
programs = [
    rig.program("a.py", "import runner\\nprint(runner.Context().attempt)", env=env),
    rig.program("b.py", "import runner\\nclass A(runner.Task):\\n  def invoke(s, c): print(1)", env=env,
                persistent=True),
    rig.program("c.py", "", script=call, signature=(), args=("jobs:job", "", str(rig.tasks)), env=env),
]
def check():
    for program in programs:
        for way in (program, program._replace(warm=False)):
            result = rig.run(way)
            assert result.out == "1\\n", result.err
shutil.rmtree(package)
package.mkdir()
check()
(package / "__init__.py").write_text("raise ImportError('the new version')")
check()
rig.close()
rig.link = LauncherClient.start(rig.folder)
check()
rig.close()
"""


def test_launchers_and_runs_keep_their_code_through_an_upgrade(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "site/runner")
    env = {**os.environ, "PYTHONPATH": f"{tmp_path}/site:{os.path.abspath(__file__ + '/../../../..')}"}
    subprocess.run([sys.executable, "-c", UPGRADE, tmp_path], env=env, cwd=tmp_path, check=True)
