"""Bootstraps, random generators, process names and import paths: warm runs are as cold ones."""

import sys
import time

import pytest

from runner.launcher import client
from runner.launcher.forkserver.diagnostics import cold_reasons
from tests.launcher.forkserver.test_differential import PYTHONS
from tests.launcher.rig import Rig

both_ways = pytest.mark.parametrize("warm", [True, False], ids=["warm", "cold"])
LATER = {
    "variable": ("os.environ['PYTHONTZPATH'] = '/x'", "import zoneinfo\nprint(zoneinfo.TZPATH)"),
    "variable, then import": (
        "os.environ['PYTHONTZPATH'] = '/x'; import zoneinfo",
        "import zoneinfo\nprint(zoneinfo.TZPATH)",
    ),
    "path": ("sys.path.insert(0, 'tasks/lib')", "import csv\nprint(hasattr(csv, 'mine'))"),
    "patch": ("os.getcwd = str", "import zoneinfo, tempfile\nprint(tempfile._os.getcwd is str)"),
    "loggers": (
        "logging.config.dictConfig({'version': 1}); os.environ['TZ'] = 'UTC'",
        "import requests, logging, os\nprint(logging.getLogger('urllib3').disabled, os.getenv('TZ'))\n"
        "print(requests.compat.chardet.detect(b'plain text')['encoding'], requests.Session().headers['Accept'])",
    ),
    "native state": (
        "os.environ['NUMPY_MADVISE_HUGEPAGE'] = '0'",
        "import json, numpy, os\n"
        "print(numpy._core.multiarray._get_madvise_hugepage(), os.getenv('NUMPY_MADVISE_HUGEPAGE'))",
    ),
    "native classes": (
        "os.environ['TZ'] = 'UTC'",
        "import asyncio, os\nasync def f():\n  try: await asyncio.wait_for(asyncio.sleep(9), 0.001)\n"
        "  except asyncio.TimeoutError: print(os.getenv('TZ'))\nasyncio.run(f())",
    ),
}


@pytest.mark.parametrize("case", LATER)
def test_a_bootstrap_runs_once_even_if_it_first_affects_imports_on_a_later_run(rig, case):
    change, script = LATER[case]
    rig.write("lib/csv.py", "mine = 1")
    rig.write(
        "_bootstrap.py",
        f"import logging.config, os, sys\nopen('count', 'a').write('x')\nif 'TASK_LATER' in os.environ: {change}",
    )
    program = rig.program("a.py", script)
    plain = {rig.run(program).out for _ in range(3)}
    warm, cold = (rig.run(way, variables={"TASK_LATER": "1"}) for way in (program, program._replace(warm=False)))
    assert (warm.status, warm.out, warm.err) == ("succeeded", cold.out, cold.err)
    assert len(plain - {cold.out}) == 1
    assert (rig.root / "count").read_text() == "x" * 5


@pytest.mark.parametrize("preload", [False, True])
def test_imports_are_made_ahead_of_a_harmless_bootstrap_from_the_second_run(rig, preload):
    if preload:
        rig.write("_preload.py", "")
    hook = "import logging, sys\nseen = 'requests' in sys.modules\nevents = []\n"
    rig.write("_bootstrap.py", hook + "sys.addaudithook(lambda e, a: e == 'import' and events.append(a[0]))")
    text = "import logging.handlers, requests\nfrom _bootstrap import *\nprint(seen, 'urllib3' in events)\n"
    program = rig.program("a.py", text + "logging.handlers.BufferingHandler\nf = open('out', 'w')\nf.write('kept')")
    assert rig.run(program).out == "False True\n"
    assert rig.run_prepared(program).out == "False False\n", rig.summary(program)
    assert (rig.root / "out").read_text() == "kept"


GENERATORS = """
    import os, random, secrets, numpy.random as n
    class Mine(random.Random): pass
    def make(seed):
        old, again, late = n.RandomState(seed), n.RandomState(5), random.Random(5)
        old.normal(), again.seed(seed), late.seed(seed), n.seed(seed), n.rand()
        sequence, parent = n.SeedSequence(seed), n.default_rng(seed)
        return [
            random.Random(seed).random, Mine(seed).random, late.random, random.Random(seed or os.urandom(8)).random,
            n.default_rng(seed).random, n.Generator(n.Philox(seed)).random, old.normal, again.rand, n.rand,
            n.default_rng(seed or secrets.randbits(128)).random, parent.spawn(1)[0].random,
            lambda: n.default_rng(sequence).random(), lambda: parent.spawn(1)[0].random(),
        ]
"""


@pytest.mark.parametrize("seed", [None, 7])
def test_generators_that_a_preload_made_repeat_only_if_it_seeded_them(rig, seed):
    pytest.importorskip("numpy")
    rig.write("_preload.py", GENERATORS + f"    draws, pid = make({seed}), os.getpid()")
    program = rig.program("a.py", "from _preload import *\nprint(pid, *[draw() for draw in draws])")
    first, second, cold = (rig.run(way).out.split() for way in (program, program, program._replace(warm=False)))
    assert first[0] == second[0]
    assert [a == b for a, b in zip(first[1:], second[1:], strict=True)] == [bool(seed)] * 13
    assert not seed or first[1:] == cold[1:]


@pytest.mark.parametrize(
    "code",
    [
        "random.seed(time.time()); draw = random.random",
        "draw = random.Random(time.time_ns()).random",
        "draw = random.Random(os.getpid()).random",
        "draw = random.Random(int(time.time()) ^ os.getpid()).random",
        "draw = random.Random(time.perf_counter()).random",
        "draw = random.Random(str(datetime.datetime.now())).random",
        "import numpy.random as n; draw = n.default_rng(time.time_ns()).random",
        "import numpy.random as n; n.seed(int(time.time() * 1000) % 2**32); draw = n.rand",
        "import numpy.random as n; n.seed(os.getpid()); n.rand(); draw = n.rand",
    ],
)
def test_a_preload_that_seeds_from_the_clock_or_the_pid_runs_afresh(rig, code):
    pytest.importorskip("numpy")
    rig.write("_preload.py", f"import datetime, os, random, time\n{code}\npid = os.getpid()")
    program = rig.program("a.py", "from _preload import *\nprint(pid == os.getpid(), draw())")
    assert [rig.run(program).out.split()[0] for _ in range(2)] == ["True"] * 2
    assert "seeds a random generator from the clock" in cold_reasons([program], rig.folder)["a.py"]


@both_ways
@pytest.mark.parametrize("through_env", [False, True])
def test_a_script_has_the_process_name_that_cron_would_give_it(rig, warm, through_env):
    shebang = ("/usr/bin/env", "python3") if through_env else (sys.executable,)
    text = f"#!{' '.join(shebang)}\nprint(open('/proc/self/comm').read().strip())"
    rig.write("nightly_backup_job.py", text).chmod(0o755)
    program = rig.program("nightly_backup_job.py", interpreter=shebang, warm=warm)
    assert rig.run(program).out == ("python3\n" if through_env else "nightly_backup_\n")


def test_a_guard_sees_no_child_that_is_only_forked_ahead(rig):
    text = "import os, subprocess\nprint(subprocess.check_output(['pgrep', '-fc', os.path.dirname(__file__)]))"
    rig.write("_preload.py", "")
    program = rig.program("a.py", text)
    rig.link.prepare([program] * 3, int(time.time() * 1000) + 20_000)
    rig.until(lambda: len(rig.launcher.children(recursive=True)) == 4)
    assert [rig.run(program).out for _ in range(2)] == ["b'1\\n'\n"] * 2


@both_ways
@pytest.mark.parametrize("hook", ["", "_bootstrap.py", "_preload.py"])
def test_the_task_folder_is_importable_and_hides_nothing(rig, warm, hook):
    for name in ("email.py", "click.py", "mine.py"):
        rig.write(name, "raise SystemExit('a task was imported')")
    rig.write("_lib/x.py", "V = 1")
    rig.write("sub/mine.py", "V = 2")
    if hook:
        rig.write(hook, "import email, _lib.x")
    text = "import email, click, mine\nfrom _lib import x\nprint(x.V, mine.V)"
    assert rig.run(rig.program("sub/a.py", text, warm=warm, root=str(rig.tasks))).out == "1 2\n"


def test_under_a_low_limit_on_processes_none_waits_idle(tmp_path, monkeypatch):
    limit = "import runner.launcher.forkserver.budget as w;w.process_limit=lambda:16;from runner"
    monkeypatch.setattr(client, "_MAIN", client._MAIN.replace("from runner", limit))
    rig = Rig(tmp_path)
    try:
        program = rig.program("a.py", "import os\nprint(os.getppid())")
        rig.link.prepare([program] * 20, int(time.time() * 1000) + 4000)
        assert int(rig.run(program).out) == rig.launcher.pid
        assert rig.launcher.children() == []
    finally:
        rig.close()


POOL = """
    import dataclasses, multiprocessing, runner
    @dataclasses.dataclass
    class Result:
        value: int
    def work(n): return Result(n * runner.Context().payload)
    class A(runner.Task):
        def invoke(self, context):
            with multiprocessing.get_context("{}").Pool(1) as pool:
                print(pool.apply(work, [2]) == Result(6))
"""


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_class_task_can_use_any_kind_of_pool(rig, method, python):
    program = rig.program("my-job.py", POOL.format(method), persistent=True, interpreter=(python,), timeout=20_000)
    results = [rig.run(way, payload="3") for way in (program, program, program._replace(warm=False))]
    assert [result.out for result in results] == ["True\n"] * 3, results[1].err
