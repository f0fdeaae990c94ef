"""Imports whose effects are easy to miss, or to overrate. Each test's packages share one launcher."""

from runner.launcher.forkserver.diagnostics import cold_reasons
from tests.launcher.forkserver.test_learning import install, outputs, script
from tests.launcher.rig import compare

DIFFER_IN_EACH_RUN = {
    "device": "with open('/dev/urandom', 'rb') as file: value = file.read(8)",
    "own_status": "with open('/proc/self/stat') as file: value = file.read().split()[0]",
    "openssl": "import _ssl\nvalue = _ssl.RAND_bytes(8)",
    "other_clock": "import time\nvalue = time.clock_gettime_ns(time.CLOCK_REALTIME)",
    # As in compiled code, these calls raise no profile event.
    "bytes_from_c": "import os\nvalue = list(map(os.urandom, [8]))",
    "pid_from_c": "import functools, os\nvalue = functools.partial(os.getpid)()",
    "number_from_c": "import random\nvalue = list(map(random.getrandbits, [64]))",
}


def test_less_usual_sources_of_ids_are_not_shared(rig):
    install(rig, **DIFFER_IN_EACH_RUN)
    for name in DIFFER_IN_EACH_RUN:
        program = script(rig, f"import {name}\nprint({name}.value)")
        rig.run(program)
        assert rig.summary(program) == f"imported ahead of each run: {name}"


def test_a_package_is_not_told_of_a_fork_that_a_cold_run_does_not_make(rig):
    install(rig, pkg="import os\nforks = []\nos.register_at_fork(after_in_child=lambda: forks.append(1))")
    assert outputs(rig, script(rig, "import pkg\nprint(pkg.forks)"), 2) == ["[]\n"] * 2


def test_a_folder_that_an_import_makes_is_there_in_each_run(rig):
    install(rig, pkg="import os\ntry: os.mkdir('scratch')\nexcept FileExistsError: pass")
    program = script(rig, "import pkg, os\nos.rmdir('scratch')")
    assert [rig.run(program).status for _ in range(5)] == ["succeeded"] * 5


def scan(condition, item="k: v"):
    return f"import os\nPREFIX = 'PKG_'\nv = {{{item} for k, v in os.environ.items() if {condition}}}"


def test_a_package_that_looks_for_variables_by_prefix_depends_only_on_those(rig):
    install(
        rig,
        literal=scan("k.startswith('PKG_')"),
        named=scan("k.startswith(PREFIX)"),
        runs=scan("k.startswith(('PKG_', 'TASK_'))", "k.lower(): len(v)"),
        inputs=scan("k.startswith('INPUT_')"),
        others=scan("not k.startswith('PKG_')", "k.lower(): v"),
        looping="import os\nclass A:\n    def __iter__(self): yield os.environ['TASK_RUN_ID']\nv = list(A())",
        suffix=scan("k.endswith('_ID')"),
    )
    for name, before, expected in (
        ("literal", "os.environ['OTHER'] = '1'", "imported once: literal"),
        ("named", "", "imported once: named"),
        ("named", "os.environ['PKG_B'] = '1'", "it may read PKG_B"),
        ("literal", "del os.environ['PKG_A']", "it may read PKG_A"),
        ("runs", "", "it reads TASK_"),
        ("inputs", "", "it reads INPUT_"),
        ("others", "", "it reads all variables"),
        ("looping", "", "it reads TASK_RUN_ID"),
        ("suffix", "", "it reads all variables"),
    ):
        program = script(rig, f"import os\n{before}\nimport {name}", env={"PKG_A": "1"})
        rig.run(program)
        assert expected in rig.summary(program)


MATPLOTLIB = """
    class Parameters(dict):
        def __getitem__(self, key): return self.get(key)
    rcParams = Parameters()
    def use(backend): rcParams.update(backend=backend)
    def rc(**values): rcParams.update(values)
"""


def test_choosing_matplotlibs_backend_holds_up_only_the_imports_that_ask_for_it(rig):
    install(rig, matplotlib=MATPLOTLIB, plain="import matplotlib\nv = matplotlib.rcParams['size']")
    install(rig, asking="import matplotlib\nv = matplotlib.rcParams['backend']")
    text = "import matplotlib\nmatplotlib.use('pdf')\n{1}\nimport {0}\nprint({0}.v, matplotlib.rcParams)"
    assert outputs(rig, program := script(rig, text.format("plain", "")), 2) == ["None {'backend': 'pdf'}\n"] * 2
    assert rig.summary(program) == "imported once: matplotlib, plain"
    for name, more in (("asking", ""), ("plain", "matplotlib.rc(size=2)")):
        rig.run(program := script(rig, text.format(name, more)))
        assert f"each run imports {name}" in rig.summary(program)


def test_check_notes_a_task_only_if_an_import_of_its_own_is_left_to_each_run(rig):
    install(rig, pkg="def use(): import part", part="import pkg\npkg.use = pkg.use.__call__", later="")
    for text, expected in (
        ("import pkg\npkg.use()", None),
        ("import pkg\npkg.use()\nimport later", "each run imports part and what follows it"),
        ("import os\nos.environ['TZ'] = 'UTC'\nimport csv\nimport later", "each run imports csv"),
        ("import os\nos.environ['TZ'] = 'UTC'\nimport csv\nimport json", None),
        ("import signal\nsignal.signal(1, print)\nimport later", "each run imports later and what follows it"),
        ("for _ in range(20_001): len('')\nimport later", "each run imports later and what follows it"),
    ):
        rig.run(program := script(rig, text))
        note = cold_reasons([program], rig.folder).get("a.py")
        assert note.startswith(expected) if expected else not note, text


def test_functions_that_are_watched_during_an_import_behave_as_usual(rig):
    install(rig, pkg="from os import getpid, urandom\nclass A: pid = getpid\nA().pid()\nprint(urandom.__name__)")
    compare(
        rig, script(rig, "import os, pkg, random\nprint(pkg.urandom is random._urandom is os.urandom)\npkg.urandom(-1)")
    )


def test_what_a_package_loads_lazily_for_an_import_statement_is_imported_ahead(rig):
    lazy = """
        import importlib
        def __getattr__(name):
            if name not in "ab": raise AttributeError
            return globals().setdefault(name, importlib.import_module(f"part_{name}").v)
    """
    install(rig, part_a="import pkg\nv = 1", part_b="import pkg\nv = 2")
    rig.write("../site-packages/pkg/__init__.py", lazy)
    program = script(rig, "print(end='')\nfrom pkg import a\nfrom pkg import b\nprint(a, b)")
    assert (outputs(rig, program, 2), rig.summary(program)) == (["1 2\n"] * 2, "imported once: pkg, part_a, part_b")


def test_a_cache_that_one_standard_module_fills_in_another_is_no_patch(rig):
    install(rig, pkg="import uuid")  # In some versions, that calls platform.system().
    rig.run(program := script(rig, "import platform\nprint()\nimport pkg"))
    assert rig.summary(program) == "imported once: platform, pkg"


def test_the_clock_holds_up_a_lasting_import_only_if_the_code_before_it_could_act_on_the_time(rig):
    install(rig, pkg="import atexit\natexit.register(int)")
    rig.write("plain.py", "import os, time\nif os.sep: os.environ['A'] = open(__file__).read(1)\nSTART = time.time()")
    rig.write("deciding.py", "def decide(value):\n    if value: pass")
    for before, is_ahead in (
        ("import plain", True),
        ("if os.sep: start = time.time()\nimport csv\nname = f'{os.getpid()}.log'", True),
        ("if time.time() < 0: os.environ['A'] = '1'", False),
        ("import plain, csv\nplain.START or 1", False),
        ("import deciding\ndeciding.decide(time.time())", False),
        ("def now(): return time.time() or 1\nnow()", False),
        ("os.environ['A'] = time.strftime('%F')", False),
        ("os.path.exists(time.strftime('%F'))", False),
    ):
        rig.run(program := script(rig, f"import os, time\n{before}\nimport pkg\nif os.sep: pass"))
        assert rig.summary(program).endswith("pkg" if is_ahead else "move the import above that"), before


def test_a_process_that_an_import_starts_gets_the_variables_and_folder_that_the_script_has_set(rig):
    install(rig, pkg="import subprocess\nv = subprocess.getoutput('echo $A; pwd')")
    for before, expected in (("os.environ['A'] = '1'", f"1\n{rig.root}\n"), ("os.chdir('/')", "\n/\n")):
        assert outputs(rig, script(rig, f"import os\n{before}\nimport pkg\nprint(pkg.v)"), 2) == [expected] * 2
