"""Warm starts must be indistinguishable: each case runs warm, cold and by hand, and all three must agree."""

import glob
import os
import shutil
import subprocess
import sys
import time

import pytest

from runner.launcher import client
from runner.launcher.forkserver.diagnostics import cold_reasons
from runner.launcher.forkserver.pool import MAX_FOR_TAILORED
from tests.launcher.forkserver.differential_cases import CASES, UNCLOSED_FILES
from tests.launcher.rig import Rig, compare

# More interpreters to try, as in OTHER_PYTHONS='/opt/python/*/bin/python3'.
PYTHONS = [sys.executable, *(path for word in os.environ.get("OTHER_PYTHONS", "").split() for path in glob.glob(word))]


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("case", CASES)
def test_warm_cold_and_by_hand_agree(rig, case, python):
    for name, text in (CASES[case] if isinstance(CASES[case], dict) else {"a.py": CASES[case]}).items():
        rig.write(name, text)
    compare(rig, rig.program("a.py", interpreter=(python,), args=("argument",)))


def is_free_threaded(python):
    return "t" in subprocess.check_output([python, "-Sc", "import sys; print(sys.abiflags)"], text=True)


@pytest.mark.parametrize("python", [python for python in PYTHONS if not is_free_threaded(python)])
@pytest.mark.parametrize("case", UNCLOSED_FILES)
def test_unclosed_files_end_as_they_do_by_hand(rig, case, python):
    compare(rig, rig.program("a.py", UNCLOSED_FILES[case], interpreter=(python,)))


@pytest.mark.parametrize("python", PYTHONS)
def test_an_unclosed_file_is_written_however_memory_is_laid_out(rig, python):
    text = """
        def puts_the_globals_in_a_cycle(): pass
        files = [open(f"out/{number}", "a") for number in range(800)]
        for file in files: file.write(".")
    """
    program = rig.program("a.py", text, interpreter=(python,))
    (rig.root / "out").mkdir()
    for way in (program, program, program._replace(warm=False)):
        rig.run(way)
    assert [path.read_text() for path in (rig.root / "out").iterdir()] == ["..."] * 800


@pytest.mark.parametrize("python", PYTHONS)
def test_a_long_print_is_whole_though_signals_interrupt_it(rig, python):
    text = """
        import signal, sys
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
        for file in (sys.stdout, sys.stderr): print("-" * 900_000, file=file)
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    program = rig.program("a.py", text, interpreter=(python,))
    for result in map(rig.run, (program, program, program._replace(warm=False))):
        assert [len(result.text(stream)) for stream in (1, 2)] == [900_001] * 2


@pytest.mark.parametrize("python", PYTHONS)
def test_hooks_and_class_tasks_work_under_each_interpreter(rig, python):
    rig.write("_preload.py", "import logging, threading")
    rig.write("_bootstrap.py", "def provide(): return {'a': 1}")
    text = "import runner\nclass A(runner.Task):\n    a: int\n    def invoke(self, context): print(self.a)"
    program = rig.program("a.py", text, interpreter=(python,), persistent=True)
    assert [rig.run(way).out for way in (program, program, program._replace(warm=False))] == ["1\n"] * 3
    assert cold_reasons([program], rig.folder) == {}


SETTINGS = """
    import locale, sys, time
    print(sys.flags, sys.path, sys.warnoptions, sys._xoptions, __debug__, sys.stdout.encoding)
    print(time.tzname, time.localtime(0), locale.setlocale(locale.LC_CTYPE), sys.flags.hash_randomization or hash("a"))
"""


def test_flags_and_variables_are_never_shared(rig):
    program = rig.program("a.py", SETTINGS)
    for flags in (["-I"], ["-P"], ["-OO", "-B"], ["-S"], ["-W", "error", "-Xutf8"]):
        compare(rig, program._replace(interpreter=(sys.executable, *flags)))
    compare(rig, program._replace(interpreter=("/usr/bin/env", "-S python3 -O")))
    for env in (
        {"TZ": "XYZ-9", "LANG": "C"},
        {"PYTHONHASHSEED": "7", "PYTHONPATH": "/x:lib", "PYTHONIOENCODING": "latin-1"},
        {"PYTHONSAFEPATH": "1", "PYTHONDEVMODE": "1"},
    ):
        compare(rig, program._replace(env={**program.env, **env}))


def test_a_script_behind_a_link_has_the_real_folder_on_its_path(rig):
    rig.write("real/mine.py", "print('found')")
    (rig.tasks / "a.py").symlink_to(rig.write("real/b.py", "import mine\nprint(__file__)"))
    assert compare(rig, rig.program("a.py")).startswith("found")


@pytest.mark.parametrize("python", PYTHONS)
def test_a_warm_run_is_forked_with_its_imports_made(rig, python):
    program = rig.program(
        "a.py", "import os, sys, json\nprint(os.getppid(), open('/proc/self/stat').read().split()[8])"
    )
    _, second = (rig.run(program._replace(interpreter=(python,))) for _ in range(2))
    parent, flags = map(int, second.out.split())
    assert parent != rig.launcher.pid
    assert flags & 0x40, "the kernel marks a process that has forked but not called exec"
    assert "json" in rig.forkserver_of(second).cmdline()


@pytest.mark.parametrize("preloaded", [False, True])
def test_random_numbers_differ_from_run_to_run(rig, preloaded):
    pytest.importorskip("numpy")
    imports = "import multiprocessing, random, secrets, tempfile, uuid, numpy.random\n"
    if preloaded:
        rig.write("_preload.py", imports + "tempfile.mktemp()")
    draws = "random.random(), numpy.random.rand(), uuid.uuid4(), secrets.token_hex(), tempfile.mktemp()"
    program = rig.program("a.py", f"{imports}print({draws}, multiprocessing.current_process().authkey.hex())")
    assert len({word for _ in range(3) for word in rig.run(program).out.split()}) == 18
    assert cold_reasons([program], rig.folder) == {}


def test_a_seed_set_by_the_preload_is_kept(rig):
    pytest.importorskip("numpy")
    rig.write("_preload.py", "import random, numpy\nrandom.seed(1)\nnumpy.random.seed(1)")
    program = rig.program("a.py", "import random, numpy\nprint(random.random(), numpy.random.rand())")
    assert rig.run(program).out == rig.run(program._replace(warm=False)).out != ""


def test_gevent_patches_before_anything_is_imported(rig):
    pytest.importorskip("gevent")
    text = "from gevent import monkey\nmonkey.patch_all()\nimport requests, urllib3\n"
    rig.run(rig.program("other.py", "import requests"))
    compare(rig, rig.program("a.py", text + "print(type(urllib3.util.create_urllib3_context()))"))


@pytest.mark.parametrize(
    "hook",
    [
        "import os\nos.environ['PYTHONTZPATH'] = '/x'",
        "import os\nos.environ['PYTHON' 'TZ'.upper() + 'PATH'] = '/x'",
        "import os\nif os.environ['TASK_RUN_ID'] != '1': os.environ.update(PYTHONTZPATH='/x')",
        "import sys\nsys.path.insert(0, 'tasks/lib')",
    ],
)
def test_a_bootstrap_comes_before_the_imports_of_the_script(rig, hook):
    rig.write("lib/zoneinfo.py", "TZPATH = ('/x',)")
    rig.write("_bootstrap.py", hook)
    program = rig.program("a.py", "import zoneinfo\nprint(zoneinfo.TZPATH)")
    assert [rig.run(program).out for _ in range(4)][1:] == ["('/x',)\n"] * 3


def test_a_bootstrap_that_configures_logging_disables_no_logger_made_after_it(rig):
    rig.write("_bootstrap.py", "import logging.config\nlogging.config.dictConfig({'version': 1})")
    program = rig.program("a.py", "import asyncio, logging\nprint(logging.getLogger('asyncio').disabled)")
    assert [rig.run(program).out for _ in range(4)] == ["False\n"] * 4


def test_a_folder_on_the_path_that_scripts_write_to_costs_no_parent(rig):
    text = "import os, shutil\nprint(os.getppid())\nopen(os.environ['TASK_RUN_ID'], 'w')"
    program = rig.program("a.py", text, env={"PYTHONPATH": str(rig.root)})
    rig.run(program)
    assert len({rig.run(program).out for _ in range(3)}) == 1
    (rig.root / "fnmatch.py").write_text("print('new')")
    assert rig.run(program).out.startswith("new")


def test_nothing_passes_from_one_run_to_the_next(rig):
    text = "import json, os\nprint(hasattr(json, 'a'), os.getenv('A'), os.umask(0o77), os.getcwd())\n"
    program = rig.program("a.py", text + "json.a = os.environ['A'] = '1'\nos.chdir('/')")
    assert len({rig.run(program).out for _ in range(4)}) == 1


def test_a_sibling_that_is_edited_or_appears_is_seen_by_the_next_run(rig):
    program = rig.program("a.py", "import shutil\nimport mine")
    for number in range(3):
        rig.write("mine.py", f"print({number})")
        assert rig.run(program).out == f"{number}\n"
    rig.write("fnmatch.py", "print('new')")
    assert rig.run(program).out == "new\n2\n"


def test_the_imports_of_a_sibling_are_loaded_ahead_until_it_changes(rig):
    rig.write("mine.py", "import zoneinfo, mine")
    program = rig.program("a.py", "import mine\nprint(mine.zoneinfo.TZPATH)")
    assert [rig.run(program).status for _ in range(2)] == ["succeeded"] * 2
    assert rig.summary(program) == "imported once: zoneinfo"
    rig.write("mine.py", "import os\nos.environ['PYTHONTZPATH'] = '/x'\nimport zoneinfo")
    assert rig.run(program).out == "('/x',)\n"


def test_many_scripts_with_different_imports_share_few_parents(rig):
    modules = "csv json re decimal shlex glob heapq queue string textwrap base64 bisect copy enum shutil uuid".split()  # noqa: SIM905
    modules += ["calendar", "difflib", "getopt", "hmac", "html", "secrets"]
    text = "import sys, {}\nprint('decimal' in sys.modules)"
    programs = [rig.program(f"use_{module}.py", text.format(module)) for module in modules]
    for _ in range(2):
        rig.link.prepare(programs, int(time.time() * 1000))
        assert [rig.run(program).out for program in programs] == [f"{module == 'decimal'}\n" for module in modules]
    assert len(rig.launcher.children()) <= MAX_FOR_TAILORED < len(modules)
    rig.write("fnmatch.py", "print('mine')")
    assert rig.run(rig.program("late.py", "import shutil, csv")).out == "mine\n"


def test_a_task_in_its_own_environment(rig):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", rig.root / "venv"], check=True)
    (site,) = rig.root.glob("venv/lib/*/site-packages")
    text = """
        import requests, importlib.util, multiprocessing, runner
        def name(): return runner.Task.__name__
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(requests.version, pool.apply(name), importlib.util.find_spec("click"))
    """
    program = rig.program("a.py", text, interpreter=(str(rig.root / "venv/bin/python"),))
    assert "No module named 'requests'" in rig.run(program).message
    for version in (1, 2):  # As an installer upgrades it, while the runner is up.
        shutil.rmtree(site / "requests", ignore_errors=True)
        (site / "requests").mkdir()
        (site / "requests/__init__.py").write_text(f"version = {version}")
        assert rig.run(program).out == f"{version} Task None\n"
    (site / "runner.py").write_text("mine = 'its own'")
    assert (
        rig.run(program._replace(script=str(rig.write("b.py", "import runner\nprint(runner.mine)")), signature=())).out
        == "its own\n"
    )


@pytest.fixture
def hurried(tmp_path, monkeypatch):
    hurry = "import runner.launcher.forkserver.pool as w;w.IDLE_TIMEOUT_S=w.SPARE_TIMEOUT_S=1.5;"
    hurry += "w.STARTUP_TIMEOUT_S=0;from runner"
    monkeypatch.setattr(client, "_MAIN", client._MAIN.replace("from runner", hurry))
    rig = Rig(tmp_path)
    yield rig
    rig.close()


def test_a_preload_that_is_stuck_is_started_again(hurried):
    hurried.write("_preload.py", "import os, time\nif not os.path.exists('tried'): open('tried', 'w'); time.sleep(99)")
    run = hurried.start(program := hurried.program("a.py", ""))
    hurried.until((hurried.root / "tried").exists)
    hurried.link.stop(run, "asked")
    assert hurried.run(program).status == "succeeded"


def test_idle_parents_and_unclaimed_children_end(hurried):
    rig = hurried
    rig.link.prepare([rig.program("a.py", "open('ran', 'w')")], int(time.time() * 1000) + 500)
    rig.until(lambda: rig.launcher.children())
    rig.until(lambda: not rig.launcher.children())
    assert not (rig.root / "ran").exists()
