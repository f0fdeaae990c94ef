"""What is learned from a run, with packages made for the purpose. Whatever is made ahead, a run is as a cold one."""

import os
import shutil
import subprocess
import time

import psutil
import pytest

from runner.launcher import client
from runner.launcher.forkserver.diagnostics import cold_reasons
from runner.launcher.forkserver.pool import QUIET_AFTER_START_S
from tests.harness import wait_for
from tests.launcher.rig import Rig, compare
from tests.postgres import missing

ONCE, AHEAD = "imported once: pkg", "imported ahead of each run: pkg"
# It counts the runs itself, in a way that cannot be seen through.
ON_THIRD_RUN = "import os\nif os.environ['TASK_RUN_ID'] == '3': "


def install(rig, **packages):
    # Otherwise an import makes this folder once its source is 2 seconds old, and that change outdates the plans.
    (rig.root / "site-packages/__pycache__").mkdir(parents=True, exist_ok=True)
    for name, text in packages.items():
        rig.write(f"../site-packages/{name}.py", text)


def script(rig, text, **fields):
    env = {"PYTHONPATH": str(rig.root / "site-packages"), **fields.pop("env", {})}
    return rig.program("a.py", text, env=env, **fields)


def outputs(rig, program, count=3):
    results = [rig.run_prepared(program) for _ in range(count)]
    assert [(result.status, result.err) for result in results] == [("succeeded", "")] * count
    return [result.out for result in results]


def build(rig, source):
    """Makes `pkg` a package with a native library, whose `value()` it gives."""
    if not shutil.which("cc"):
        missing("a C compiler")
    library = rig.root / "site-packages/libpkg.so"
    install(rig, pkg=f"import ctypes\nvalue = ctypes.CDLL({str(library)!r}).value")
    headers = "".join(f"#include <{name}.h>\n" for name in ("pthread", "stdlib", "sys/random", "unistd"))
    start = "static int kept; int value(void) { return kept; }\n"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=(headers + start + source).encode(), check=True
    )


DIFFER_IN_EACH_RUN = {
    "urandom": "import os\nvalue = os.urandom(8).hex()",
    "uuid": "import uuid\nvalue = uuid.uuid4()",
    "random": "import random\nvalue = random.random()",
    "own generator": "from random import Random\nvalue = Random().random()",
    "pid": "from os import getpid\nvalue = getpid()",
    "clock": "import time\nvalue = time.time_ns()",
    "datetime": "from datetime import datetime\nvalue = datetime.now()",
    "thread": "import threading, time\nt = threading.Thread(target=time.sleep, args=[99], daemon=True)\nt.start()\n"
    "value = t.native_id",
    "socket": "import os, socket\npair = socket.socketpair()\nvalue = os.fstat(pair[0].fileno()).st_ino",
    "child process": "import subprocess\nvalue = subprocess.check_output('echo $$', shell=True)",
    "numpy's generator": "import numpy\nvalue = numpy.random.rand()",
    "a module that it imports": "import csv\nfrom drawing import value",
    "after an import that failed": "import importlib, os\ntry: importlib.import_module('absent')\n"
    "except ImportError as error: kept, value = error, os.urandom(8)",
}


@pytest.mark.parametrize("case", DIFFER_IN_EACH_RUN)
def test_what_differs_from_process_to_process_is_made_ahead_but_never_shared(rig, case):
    install(rig, pkg=DIFFER_IN_EACH_RUN[case], drawing="import os\nvalue = os.urandom(8)")
    program = script(rig, "import pkg\nprint(pkg.value)")
    assert len(set(outputs(rig, program))) == 3
    assert rig.summary(program) == AHEAD


def test_native_code_that_draws_random_bytes_is_not_shared(rig):
    build(rig, "__attribute__((constructor)) static void start(void) { getrandom(&kept, sizeof kept, 0); }")
    program = script(rig, "import pkg\nprint(pkg.value())")
    assert len(set(outputs(rig, program))) == 3
    assert rig.summary(program) == AHEAD


def test_native_code_sees_a_variable_that_the_script_sets_first(rig):
    build(rig, '__attribute__((constructor)) static void start(void) { kept = !!getenv("PKG_THREADS"); }')
    program = script(rig, "import os\nos.environ['PKG_THREADS'] = '1'\nimport pkg\nprint(pkg.value())")
    assert outputs(rig, program) == ["1\n"] * 3
    assert "it may read PKG_THREADS" in cold_reasons([program], rig.folder)["a.py"]
    program = script(rig, "import os\nos.environ['OTHER_THING'] = '1'\nimport pkg\nprint(pkg.value())")
    assert (outputs(rig, program), rig.summary(program)) == (["0\n"] * 3, ONCE)


def test_native_code_is_not_loaded_ahead_of_code_that_may_go_another_way(rig):
    build(rig, '__attribute__((constructor)) static void start(void) { kept = !!getenv("PKG_THREADS"); }')
    program = script(rig, f"{ON_THIRD_RUN}os.environ['PKG_THREADS'] = '1'\nimport pkg\nprint(pkg.value())")
    assert outputs(rig, program, 4) == ["0\n", "0\n", "1\n", "0\n"]


# The package, the code before its import, and an expression to print after it.
ORDER_MATTERS = {
    "variable": ("import os\nv = os.getenv('A')", "os.environ['A'] = '1'", "pkg.v"),
    "standard module's variable": (
        "import zoneinfo",
        "os.environ['PYTHONTZPATH'] = '/x'",
        "pkg.zoneinfo.TZPATH",
    ),
    "removed variable": ("import os\nv = os.getenv('HOME')", "del os.environ['HOME']", "pkg.v"),
    "copy of the variables": ("import os\nv = dict(os.environ)", "os.environ['A'] = '1'", "'A' in pkg.v"),
    "sets a variable": ("import os\nos.environ['A'] = '1'", "print(os.getenv('A'))", "os.getenv('A')"),
    "default of a variable": ("import os\nos.environ.setdefault('A', '1')", "os.environ['A'] = '2'", "os.getenv('A')"),
    "working folder": ("import os\nv = os.getcwd()", "os.chdir('/')", "pkg.v"),
    "relative path": ("import os\nv = os.path.exists('etc')", "os.chdir('/')", "pkg.v"),
    "arguments": ("import sys\nv = sys.argv[1:]", "sys.argv.append('x')", "pkg.v"),
    "script's name": ("import sys\nv = sys.argv[0]", "", "pkg.v"),
    "main module": ("import sys\nv = getattr(sys.modules['__main__'], '__file__', 0)", "", "pkg.v"),
    "script's folder": ("import sys\nv = sys.path[0]", "", "pkg.v"),
    "search path": ("import sys\nv = sys.path[0]", "sys.path.insert(0, '/x')", "pkg.v"),
    "adds to the path": ("import sys\nsys.path.insert(0, '/p')", "sys.path.insert(0, '/x')", "sys.path[:2]"),
    "patched by the script": ("from json import dumps", "json.dumps = repr", "pkg.dumps('a')"),
    "constant set by the script": ("import json\nv = json.__author__", "json.__author__ = 'x'", "pkg.v"),
    "patches a function": ("import json\njson.dumps = repr", "print(json.dumps('a'))", "json.dumps('a')"),
    "patches a class": ("import json\njson.JSONEncoder.encode = lambda *_: '?'", "print(json.dumps(1))", "1"),
    "another's setting": ("import base\nv = base.config['a']", "base.config['a'] = 2", "pkg.v"),
    "another's attribute": ("import base\nv = base.options.a", "base.options.a = 2", "pkg.v"),
    "another's function": ("import base\nv = base.get()", "base.configure(2)", "pkg.v"),
    "replaced module": ("import csv", "sys.modules['csv'] = json", "pkg.csv.__name__"),
    "replaced stream": ("import sys\nv = sys.stdout", "sys.stdout = sys.stderr", "pkg.v is sys.stderr"),
    "prints": ("print('package')", "print('script')", "1"),
    "prints first": ("print('package')", "", "1"),
    "warns": ("import warnings\nwarnings.warn('a')", "warnings.simplefilter('ignore')", "1"),
    "warns if asked": ("import warnings\nwarnings.warn('a', ImportWarning)", "warnings.simplefilter('always')", "1"),
    "filters warnings": (
        "import warnings\nwarnings.simplefilter('once')",
        "warnings.simplefilter('ignore')",
        "warnings.filters",
    ),
    "logs": ("import logging\nlogging.getLogger('p').info('a')", "logging.basicConfig(level=10)", "1"),
    "sets logging up": (
        "import logging\nlogging.basicConfig(level=40)",
        "logging.basicConfig(level=10)",
        "logging.root.level",
    ),
    "adds a handler if there is none": (
        "import logging\np = logging.getLogger('p')\nif not p.hasHandlers(): p.addHandler(logging.StreamHandler())",
        "logging.basicConfig()",
        "pkg.p.handlers",
    ),
    "sets a level": (
        "import logging\nlogging.getLogger('p').setLevel(40)",
        "logging.getLogger('p').setLevel(10)",
        "logging.getLogger('p').level",
    ),
    "seeded by the script": ("import random\nv = random.random()", "import random; random.seed(1)", "pkg.v"),
    "handles a signal": (
        "import signal\nsignal.signal(15, signal.SIG_IGN)",
        "import signal; print(signal.getsignal(15))",
        "1",
    ),
    "imports the project's module": ("import mine", "print('script')", "1"),
    "is looked for": ("", "import importlib.util as u; print('pkg' in sys.modules, u.find_spec('pkg').origin)", "1"),
    "warns about its import": ("import warnings\nwarnings.warn('a', DeprecationWarning, stacklevel=2)", "", "1"),
    "prints the arguments": ("import sys\nv = str(sys.argv), sys.orig_argv[-1]", "", "pkg.v"),
    "keeps sys.path": ("from sys import path", "", "pkg.path is sys.path, type(sys.path) is list"),
    "keeps sys.argv in a default": ("import sys\ndef f(v=sys.argv): return v", "", "pkg.f() is sys.argv"),
    "keeps the main module": ("import sys\nv = sys.modules['__main__']", "", "pkg.v.__file__"),
    "goes first on the path": ("import sys\nsys.path.insert(0, '/p')", "", "sys.path[:2]"),
    "another copy of it": ("v = 1", "sys.path.insert(0, '../tasks/other/site-packages')", "pkg.v"),
    "copies a stream": ("v = open('/dev/stderr', 'a')", "", "print(1, file=pkg.v, flush=True)"),
    "asks for no variable": ("import os\ntry: os.getenv(None)\nexcept TypeError as e: v = str(e)", "", "pkg.v"),
    "starts a profiler": ("import cProfile\nwith cProfile.Profile(): pass", "", "type(sys.argv) is list"),
    "socket timeout": (
        "v = __import__('socket').getdefaulttimeout()",
        "import socket; socket.setdefaulttimeout(3)",
        "pkg.v",
    ),
    "umask": ("open('f', 'w').close()", "os.umask(0o77)", "os.stat('f').st_mode"),
    "writes the same file": ("print(1, file=open('f', 'a'))", "print(2, file=open('f', 'a'))", "1"),
    "decimal context": (
        "import decimal\nv = decimal.Decimal(1) / 3",
        "import decimal; decimal.getcontext().prec = 3",
        "pkg.v",
    ),
    "exit handlers": ("import atexit\natexit.register(print, 2)", "import atexit; atexit.register(print, 3)", "1"),
    "fails": ("1 / 0", "print('script')", "1"),
}
BASE = """
    class Options: pass
    config, options, _hidden = {"a": 1}, Options(), [[1]]
    options.a = 1
    def configure(value): _hidden[0][0] = value
    def get(): return _hidden[0][0]
"""


@pytest.mark.parametrize("case", ORDER_MATTERS)
def test_an_import_and_the_code_before_it_keep_their_order(rig, case):
    package, before, after = ORDER_MATTERS[case]
    install(rig, pkg=package, base=BASE)
    rig.write("mine.py", "print('mine')")
    rig.write("other/site-packages/pkg.py", "v = 2")
    compare(rig, script(rig, f"import base, json, logging, os, sys, warnings\n{before}\nimport pkg\nprint({after})"))


ORDINARY = {
    "dotenv": "from dotenv import load_dotenv\nload_dotenv()",
    "logging": "import logging\nlogging.basicConfig(filename='log', level=20)\nlogging.info('begun')",
    "settings": "import settings",
    "path": "import pathlib, sys\nsys.path.insert(0, str(pathlib.Path(__file__).resolve().parent / 'lib'))",
    "its run's id": "import os\nrun = os.environ['TASK_RUN_ID']",
    "optional import": "try: import absent\nexcept ImportError: pass",
}


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_code_before_an_import_does_not_keep_it_from_being_shared(rig, case):
    install(rig, pkg="import os\nparent = os.readlink('/proc/self')")
    rig.write(".env", "SHOP_URL=x\nOTHER=${SHOP_URL}")
    rig.write("settings.py", "import os\nopen('count', 'a').write('x')\nURL = os.getenv('SHOP_URL')")
    program = script(rig, f"{ORDINARY[case]}\nimport pkg, os\nprint(int(pkg.parent) == os.getppid())")
    assert outputs(rig, program) == ["False\n", "True\n", "True\n"], rig.summary(program)
    assert case != "settings" or (rig.root / "count").read_text() == "xxx"


LATER = {
    "variable": ("import os\nv = os.getenv('A')", "os.environ['A'] = '1'"),
    "patch": ("from os import getcwd\nv = getcwd is str or None", "os.getcwd = str"),
    "path": ("v = None", "__import__('sys').path.insert(0, 'tasks/lib')"),
}


@pytest.mark.parametrize("case", LATER)
def test_a_run_that_goes_another_way_makes_the_import_itself(rig, case):
    package, change = LATER[case]
    install(rig, pkg=package)
    rig.write("lib/pkg.py", "v = 1")
    program = script(rig, f"{ON_THIRD_RUN}{change}\nimport pkg\nprint(bool(pkg.v))")
    assert outputs(rig, program, 4) == ["False\n", "False\n", "True\n", "False\n"]
    assert rig.summary(program) == ONCE


@pytest.mark.parametrize(
    "package", ["", "import json\njson.JSONEncoder.item_separator = ';'", "import atexit\natexit.register(print, 1)"]
)
def test_a_run_that_does_not_make_an_import_has_no_trace_of_it(rig, package):
    install(rig, pkg=package)
    text = "import json, os, sys\nif os.environ['TASK_RUN_ID'] == '1': import pkg\n"
    text += "print('pkg' in sys.modules, json.dumps([1, 2]))"
    assert outputs(rig, script(rig, text))[1:] == ["False [1, 2]\n"] * 2


def test_a_package_that_reads_a_runs_variable_is_left_to_the_run(rig):
    install(rig, pkg="import os\nrun = os.environ.get('TASK_RUN_ID')")
    assert outputs(rig, script(rig, "import pkg\nprint(pkg.run)")) == ["1\n", "2\n", "3\n"]


def test_a_plan_is_dropped_when_a_package_a_file_or_a_variable_changes(rig):
    data = rig.write("data", "1")
    install(rig, pkg=f"import os\nv = open({str(data)!r}).read(), os.getenv('A'), os.getenv('B')")
    text = "import dotenv\ndotenv.load_dotenv()\nimport pkg\nprint(*pkg.v)"
    assert outputs(rig, program := script(rig, text), 2) == ["1 None None\n"] * 2
    data.write_text("22")
    assert outputs(rig, program, 2) == ["22 None None\n"] * 2
    assert outputs(rig, program := script(rig, None, env={"A": "a"}), 2) == ["22 a None\n"] * 2
    rig.write(".env", "B=b")
    assert outputs(rig, program, 2) == ["22 a b\n"] * 2
    rig.write(".env", "")
    outputs(rig, program, 2)
    install(rig, pkg="import os\nv = [os.urandom(8)]")  # In place, so that no folder changes.
    rig.link.close()
    later = Rig(rig.root)
    assert len(set(outputs(later, program, 4))) == 4
    rig.link = later.link


def test_a_plan_outlasts_a_restart_and_variables_that_nothing_reads(rig):
    install(rig, pkg="import os\nparent = os.readlink('/proc/self')")
    text = "import runner, pkg, os\nprint(int(pkg.parent) == os.getppid())"
    assert rig.run(script(rig, text, env={"INVOCATION_ID": "1"})).out == "False\n"
    rig.link.close()
    rig.link = client.LauncherClient.start(rig.folder)
    assert rig.run(script(rig, None, env={"INVOCATION_ID": "2"})).out == "True\n"


def test_a_file_that_keeps_changing_is_given_up_on(rig):
    install(rig, first="", pkg="v = open('data').read()")
    program = script(rig, "import first, pkg\nprint(pkg.v)")
    for number in range(4):
        (rig.root / "data").write_text("x" * number)
        assert rig.run(program).out == "x" * number + "\n"
    assert rig.summary(program).startswith("imported once: first; each run imports pkg")


@pytest.mark.parametrize("reading", ["open('inbox/0').read()", "[open(f.path).read() for f in os.scandir('inbox')]"])
def test_a_script_whose_data_keeps_changing_is_not_watched_for_ever(rig, reading):
    install(rig, first="import os\nparent = os.readlink('/proc/self')", pkg="print(end=' ')\nimport mine")
    rig.write("mine.py", "")
    program = script(rig, f"import first, os\n{reading}\nimport pkg\nprint(int(first.parent) == os.getppid())")
    (rig.root / "inbox").mkdir()
    seen = []
    for number in range(6):
        (rig.root / "inbox" / ("0" if "scandir" not in reading else str(number))).write_text("x" * number)
        seen.append(rig.run(program).out.strip())
    assert seen[-2:] == ["True"] * 2


@pytest.mark.parametrize("ending", ["os._exit(0)", "os.abort()", "print('differs'); os.environ['A'] = '1'"])
def test_a_run_is_not_lost_with_a_process_that_dies_importing_ahead(rig, ending):
    install(rig, pkg=f"import os\nos.getpid()\nif b'forkserver' in open('/proc/self/cmdline', 'rb').read(): {ending}")
    program = script(rig, "import pkg\nprint('ran')")
    assert outputs(rig, program) == ["ran\n"] * 3


def test_own_code_never_runs_early_however_it_is_reached(tmp_path):
    """Through a package that executes it, or in a task folder that is itself part of an installed package."""
    (root := tmp_path / "site-packages/shop").mkdir(parents=True)
    rig = Rig(root)
    try:
        rig.write("mine.py", "import os\nprint(os.readlink('/proc/self'))")
        install(rig, pkg=f"exec(open({str(rig.tasks / 'mine.py')!r}).read())")
        for text in ("import mine", "import pkg"):
            assert len(set(outputs(rig, script(rig, text, root=str(rig.tasks))))) == 3
    finally:
        rig.close()


@pytest.mark.parametrize(
    ("origin", "installer", "shared"),
    [
        ("dir_info", "pip", "pkg"),
        ("vcs_info", "uv", "pkg"),
        ("archive_info", "pip", "shop"),
        ("dir_info", "conda", "shop"),
    ],
)
def test_a_project_that_was_installed_from_source_is_own_code(rig, origin, installer, shared):
    install(rig, shop="import pkg", pkg="")
    records = {"direct_url.json": f'{{"url": "", "{origin}": {{}}}}', "INSTALLER": installer, "RECORD": "shop.py,,\r\n"}
    for name, text in records.items():
        rig.write(f"../site-packages/shop-1.dist-info/{name}", text)
    program = script(rig, "import shop")
    outputs(rig, program, 2)
    assert rig.summary(program) == f"imported once: {shared}"


def test_threads_that_the_watched_run_did_not_have_make_their_own_imports(rig):
    install(rig, pkg="import os\nparent = os.readlink('/proc/self')")
    start = "threading.Thread(target=threading.Event().wait, daemon=True).start()"
    text = f"import threading\n{ON_THIRD_RUN}{start}\nimport pkg\nprint(int(pkg.parent) == os.getppid())"
    assert outputs(rig, script(rig, text)) == ["False\n", "True\n", "False\n"]


def test_a_restart_relearns_one_task_and_leaves_other_interpreters_alone(rig):
    install(rig, one="", two="")
    env = {"PYTHONPATH": str(rig.root / "site-packages")}
    one, two = (rig.program(f"{n}_task.py", f"import os, {n}\nprint(os.getppid())", env=env) for n in ("one", "two"))
    before = [outputs(rig, program, 2)[-1] for program in (one, two)]
    rig.link.retire(one.task, with_interpreter=True)
    assert rig.run(two).out == before[1]
    assert rig.summary(one) == "its imports will be learned in its next run"
    assert before[0] not in outputs(rig, one, 2)


def test_a_package_with_a_finaliser_is_shared_and_finalised_in_each_run(rig):
    """Django's signals have some."""
    install(rig, pkg="import weakref\nweakref.finalize(weakref, print, 'end')")
    program = script(rig, "import pkg")
    assert (outputs(rig, program), rig.summary(program)) == (["end\n"] * 3, ONCE)


def test_types_that_cython_modules_share_are_no_patch(rig):
    common = "import sys\nm = sys.modules.setdefault('_cython_3', type(sys)('_cython_3'))\nm.{0} = type('a', (), {{}})"
    install(rig, base=common.format("a"), pkg=common.format("b"))
    program = script(rig, "import base\nprint(end='')\nimport pkg")
    assert (outputs(rig, program), rig.summary(program)) == ([""] * 3, "imported once: base, pkg")


def test_old_plans_are_removed(rig):
    (folder := rig.root / "launchers/.plans").mkdir()
    for name, days in (("old", 101), ("recent", 99)):
        (folder / name).touch()
        os.utime(folder / name, (time.time() - days * 86400,) * 2)
    rig.run(script(rig, "import json"))
    rig.until(lambda: not (folder / "old").exists())
    assert (folder / "recent").exists()


def test_a_run_that_failed_early_does_not_settle_the_plan(rig):
    install(rig, pkg="")
    program = script(rig, "import os\nassert os.environ['TASK_RUN_ID'] != '1'\nimport pkg")
    assert [rig.run(program).status for _ in range(3)] == ["failed", "succeeded", "succeeded"]
    assert rig.summary(program) == ONCE


def test_a_run_that_is_watched_shows_nothing_of_it(rig):
    text = (
        "import os, pickle\nprint(pickle.loads(pickle.dumps(os.stat))('/').st_ino, os.open('/', 0))\nos.stat('/absent')"
    )
    compare(rig, script(rig, text))


def test_patterns_that_a_watched_import_compiles_warn_and_fail_as_usual(rig):
    install(rig, pkg="import re\nre.compile('[[a]')\nre.compile('b', re.DEBUG)\nre.compile('c')\nre.compile('(')")
    assert "LITERAL" in compare(rig, script(rig, "import pkg"))


def launcher_with(monkeypatch, tmp_path, patch):
    monkeypatch.setattr(client, "_MAIN", client._MAIN.replace("from runner", f"{patch};from runner"))
    return Rig(tmp_path)


def test_waiting_processes_keep_within_the_memory_budget(tmp_path, monkeypatch):
    rig = launcher_with(
        monkeypatch, tmp_path, "import runner.launcher.forkserver.budget as b;b.memory_limit=lambda:8*10**8"
    )
    try:
        install(rig, pkg="import os\ndata = os.urandom(30_000_000)\nopen('imports', 'a').write('x')")
        program = script(rig, "import pkg")
        rig.run(program)
        rig.link.prepare([program] * 8, int(time.time() * 1000) + 3000)
        rig.until(lambda: (rig.root / "imports").stat().st_size >= 3)
        rig.until(
            lambda: all(each.status() == psutil.STATUS_SLEEPING for each in rig.launcher.children(recursive=True))
        )
        assert sum(each.memory_full_info().pss for each in rig.launcher.children(recursive=True)) < 10**8 * 1.1
        assert {rig.run(program).status for _ in range(8)} == {"succeeded"}
    finally:
        rig.close()


def test_a_package_that_read_the_clock_is_imported_again_on_another_day(rig):
    install(rig, pkg="import time\ntoday = time.strftime('%F')\nopen('imports', 'a').write('x')")
    # A zone where it is about to be midnight. Python takes its offset to the second.
    offset = -(int(time.time()) + 4) % 86400
    zone = f"AAA-{offset // 3600}:{offset // 60 % 60}:{offset % 60}"
    midnight = (int(time.time()) + offset + 86400) // 86400 * 86400 - offset
    program = script(rig, "import pkg, time\nprint(pkg.today == time.strftime('%F'))", env={"TZ": zone})
    rig.run(program)
    rig.link.prepare([program], midnight * 1000)
    rig.until(lambda: (rig.root / "imports").read_text() == "xx" and time.time() > midnight + 0.05)
    assert rig.run(program).out == "True\n"


def test_only_a_task_that_may_be_due_at_any_time_has_its_imports_made_after_its_watched_run(rig):
    names = "nightly", "queued"
    install(rig, **dict.fromkeys(names, ""))
    env = {"PYTHONPATH": str(rig.root / "site-packages")}
    nightly, queued = (rig.program(f"{n}_task.py", f"import os, {n}\nprint(os.getppid())", env=env) for n in names)
    launcher = rig.forkserver_of(rig.run_prepared(nightly)).parent()
    time.sleep(QUIET_AFTER_START_S)
    rig.link.prepare([queued], None)
    rig.run(queued)

    def titles():
        return [child.cmdline()[1:2] for child in launcher.children() if child.status() != psutil.STATUS_ZOMBIE]

    wait_for(lambda: ["queued"] in titles())
    assert ["nightly"] not in titles()
