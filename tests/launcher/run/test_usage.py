"""The CPU time and peak memory of real runs, and @memoryLimit."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from runner.launcher.event_loop import NEVER
from runner.launcher.run.sampler import next_sample_at
from tests.launcher.rig import NOBODY, Rig, repeat_until_handed_out

MB = 1_000_000
MARGIN_MS = 200  # For what a run uses beyond its work, such as its exit. Counting any work twice would exceed it.
both_ways = pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])

TOOLS = """
import os, subprocess, sys, threading, time

def burn(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass

def say_cpu_ms():
    '''What the kernel has counted so far, for this process and its children. Load makes it vary.'''
    os.write(1, b"%d\\n" % (sum(os.times()[:4]) * 1000))

def hold(megabytes):
    return b"x" * (megabytes * 1_000_000)

def side_by_side(count, work, seconds=0.4):
    '''Forks children, which all keep what `work` returns for that long.'''
    (done, say_done), (leave, let_leave) = os.pipe(), os.pipe()
    for _ in range(count):
        if not os.fork():
            kept = work()
            os.write(say_done, b".")
            os.read(leave, 1)
            os._exit(0)
    for _ in range(count):
        os.read(done, 1)
    time.sleep(max(seconds, (time.monotonic() - began) / 2))
    os.write(let_leave, b"." * count)
    for _ in range(count):
        os.wait()

began = time.monotonic()
"""

JOBS = f"""{TOOLS}
import runner
kept = []
class Jobs(runner.Task):
    def invoke(self, context):
        exec(os.environ["DO"], globals())
"""


def script(rig, body, **fields):
    return rig.program(f"a{next(rig.ids)}.py", f"{TOOLS}\n{body}\n", **fields)


def is_over_limit(result, limit="100MB"):
    reason = rf"ended for using [\d,.]+MB of memory, more than its @memoryLimit of {limit}"
    return result.status == "failed" and re.fullmatch(reason, result.message) and result.signal == 9


@both_ways
def test_a_brief_peak_and_the_time_of_children_count(rig, warm):
    result = rig.run(script(rig, "hold(80); burn(0.1); side_by_side(2, lambda: burn(0.1), 0); say_cpu_ms()", warm=warm))
    assert 80 * MB < result.max_rss < 110 * MB
    assert 300 <= result.cpu_ms < int(result.out) + MARGIN_MS


def test_a_tiny_script_does_not_show_the_launchers_memory(rig):
    for text in ("true", "sleep 0.1"):
        result = rig.run(rig.command(text))
        assert 0.1 * MB < result.max_rss < 4 * MB
        assert result.cpu_ms < MARGIN_MS


def test_children_add_up_only_side_by_side_and_shared_pages_count_once(rig):
    cases = {
        "side_by_side(3, lambda: hold(40))": (120, 150),
        "for _ in range(3): side_by_side(1, lambda: hold(40), 0.05)": (40, 70),
        "shared = hold(60); side_by_side(4, lambda: 0)": (60, 90),
        "shared = hold(60)\nfor _ in range(100): subprocess.run('true')": (60, 90),
    }
    for body, (least, most) in cases.items():
        assert least * MB < rig.run(script(rig, body)).max_rss < most * MB, body


def test_orphans_count(rig):
    body = """
kept = hold(50)
burn(0.15)
open(f"holds-{os.getpid()}", "w")
while sum(name.startswith("holds-") for name in os.listdir()) < 2:
    time.sleep(0.01)
time.sleep(max(0.5, (time.monotonic() - began) / 2))
say_cpu_ms()
"""
    start = f"{sys.executable} {script(rig, body).script}"
    result = rig.run(rig.command(f"{{ ({start} &); (setsid {start} &); }} | cat"))
    assert 100 * MB < result.max_rss < 140 * MB
    assert 300 <= result.cpu_ms < sum(map(int, result.out.split())) + MARGIN_MS


@both_ways
def test_each_job_of_a_class_task_has_its_own_figures(rig, warm):
    program = rig.program("jobs.py", JOBS, persistent=True, warm=warm)

    def job(code):
        return rig.run(program, variables={"DO": code})

    job("pass")
    large, small = job("hold(80); burn(0.2)"), job("time.sleep(0.05)")
    assert large.max_rss > 80 * MB and large.cpu_ms >= 200
    assert 3 * MB < small.max_rss < 30 * MB and small.cpu_ms < MARGIN_MS
    work = "began = time.monotonic(); side_by_side(2, lambda: (hold(60), burn(0.05)))"
    forking = job(f"say_cpu_ms(); {work}; say_cpu_ms()")
    before, after = map(int, forking.out.split())
    assert forking.max_rss > 120 * MB and 100 <= forking.cpu_ms < after - before + MARGIN_MS
    crashed = job("time.sleep(0.1); os._exit(3)")
    assert crashed.max_rss < 30 * MB and crashed.cpu_ms < MARGIN_MS


def test_jobs_in_a_handout_have_figures(rig):
    program = rig.program("jobs.py", JOBS, persistent=True)

    def run_batch():
        runs = [rig.start(program, variables={"DO": "pass"}, flush=False)]
        for _ in range(200):
            runs.append(rig.start(program, follows=runs[-1], flush=False))
        return [rig.wait(run) for run in runs]

    results = repeat_until_handed_out(run_batch)
    assert all(3 * MB < result.max_rss < 30 * MB and result.cpu_ms < MARGIN_MS for result in results[1:])


@both_ways
def test_the_limit_ends_a_run_whose_processes_pass_it_together(rig, warm):
    body = "import signal; signal.signal(15, lambda *_: os.write(1, b'TERM')); side_by_side(3, lambda: hold(70), 50)"
    result = rig.run(script(rig, body, warm=warm, memory_limit=100 * MB))
    assert is_over_limit(result) and result.max_rss > 100 * MB
    assert result.out == "", "it was given time to grow"


def test_the_limit_ignores_what_is_only_reserved_mapped_or_shared(rig):
    (rig.root / "data").write_bytes(b"x" * 60 * MB)
    body = """
import mmap
reserved, shared = mmap.mmap(-1, 10**9, mmap.MAP_PRIVATE), hold(20)
if subprocess.getoutput("stat -f -c %T .") != "tmpfs":
    mapped = mmap.mmap(os.open("data", os.O_RDONLY), 0, prot=mmap.PROT_READ)
    mapped.find(b"y")
side_by_side(4, lambda: 0, 0.2)
for _ in range(23):
    threading.Thread(target=time.sleep, args=[0.2]).start()
for _ in range(100):
    subprocess.run("true")
"""
    assert rig.run(script(rig, body, memory_limit=50 * MB)).message == ""


def test_the_limit_ends_a_class_task_that_grows_over_quick_jobs(rig):
    program = rig.program("jobs.py", JOBS, persistent=True, memory_limit=40 * MB)
    results = (rig.run(program, variables={"DO": "kept.append(hold(1))"}) for _ in range(500))
    assert is_over_limit(next(result for result in results if result.status != "succeeded"), "40MB")
    assert rig.run(program, variables={"DO": "assert not kept"}).status == "succeeded"


def test_the_limit_holds_with_no_engine(rig):
    body = "print(); os.system('until [ -e go ]; do sleep 0.01; done'); kept = hold(150); time.sleep(50)"
    run = rig.start(script(rig, body, memory_limit=100 * MB))
    rig.printed(run)
    launcher = rig.launcher
    rig.link.close()
    (rig.root / "go").touch()
    launcher.wait(30)
    rig.adopt([run])
    assert is_over_limit(rig.wait(run))


@pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root and setpriv")
def test_another_users_shared_pages_count_once_without_the_right_to_trace(public_folder):
    """As in a container."""
    code = f"from tests.launcher.run.test_usage import as_another_user; as_another_user({str(public_folder)!r})"
    subprocess.run(["setpriv", "--bounding-set=-sys_ptrace", sys.executable, "-c", code], check=True)


def as_another_user(folder):
    rig = Rig(folder)
    fields = {"account": NOBODY, "memory_limit": 100 * MB, "interpreter": ("/usr/bin/python3",)}
    sharing = rig.run(script(rig, "shared = hold(60); side_by_side(3, lambda: 0)", **fields))
    apart = rig.run(script(rig, "side_by_side(3, lambda: hold(60), 50)", **fields))
    rig.close()
    assert sharing.status == "succeeded" and 60 * MB < sharing.max_rss < 90 * MB, sharing
    assert is_over_limit(apart), apart


def test_samples_come_sooner_for_a_young_run_and_near_a_limit():
    def wait(age_s, room):
        return next_sample_at(1000, age_s, room) - 1000

    assert [wait(0, NEVER), wait(2, NEVER), wait(3600, NEVER)] == pytest.approx([0.01, 0.2, 1])
    assert [wait(3600, 0), wait(3600, 200 * MB), wait(3600, 10**12)] == pytest.approx([0.01, 0.05, 0.1])
