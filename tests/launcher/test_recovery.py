"""The engine or the launcher dies, or the machine runs short."""

import os
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from runner.launcher import client
from runner.launcher.client import LauncherClient
from runner.launcher.process import kill_tree
from runner.launcher.protocol import Ended, Returned
from tests.harness import is_alive, wait_for
from tests.launcher.rig import NOBODY, Rig

WAITING = "echo before; until [ -e go ]; do sleep 0.01; done; echo after; exit 3"


def test_an_idle_launcher_is_held_until_closed_and_leaves_only_what_it_learned(rig):
    rig.run(rig.program("a.py", "import json"))
    processes = [rig.launcher, *rig.launcher.children(recursive=True)]
    assert LauncherClient.adopt(rig.folder) == []
    rig.link.close()
    wait_for(lambda: os.listdir(rig.folder) == [".plans"] and not any(is_alive(p.pid) for p in processes))


@pytest.mark.parametrize("has_proc", [True, False])
def test_the_next_engine_takes_over_a_running_run(tmp_path, monkeypatch, has_proc):
    monkeypatch.setattr(client, "HAS_PROC", has_proc)
    (root := tmp_path / ("long" * 40)).mkdir()
    rig = Rig(root)
    rig.acknowledging = False
    run = rig.start(rig.command(WAITING))
    rig.printed(run)
    later = rig.start(rig.command("true"), follows=run)
    rig.link.close()
    rig.events.clear()
    rig.adopt([run, later, 99])
    rig.acknowledging = True
    assert rig.wait(99).events == [Returned(99)]
    (root / "go").touch()
    assert (rig.wait(run).out, rig.wait(run).exit_code) == ("before\nafter\n", 3)
    assert rig.wait(later).events == [Returned(later)]
    rig.close()
    wait_for(lambda: os.listdir(rig.folder) == [])


def test_an_outcome_waits_on_disk_for_the_next_engine(rig):
    acknowledged = rig.run(rig.command("true")).run
    run = rig.start(rig.command(WAITING))
    rig.printed(run)
    launcher = rig.launcher.pid
    rig.link.close()
    (rig.root / "go").touch()
    wait_for(lambda: not is_alive(launcher))
    rig.events.clear()
    rig.adopt()
    assert rig.link.fileno() is None
    assert (rig.wait(run).out, rig.wait(run).exit_code) == ("after\n", 3)
    assert acknowledged not in rig.events
    assert rig.link.done
    rig.link.close()
    assert os.listdir(rig.folder) == []


def test_a_long_journal_is_taken_in_by_engines_that_each_stay_for_one_turn(rig):
    text = "until [ -e go ]; do sleep 0.01; done; head -c 4000000 /dev/zero"
    runs = [rig.start(rig.command(text)) for _ in range(5)]
    rig.started(runs[-1])
    launcher = rig.launcher.pid
    rig.link.close()
    (rig.root / "go").touch()
    wait_for(lambda: not is_alive(launcher))
    for _ in range(3):
        rig.adopt()
        rig.pump(0)
        rig.link.close()
    assert os.listdir(rig.folder) == []
    assert [len(rig.so_far(run).out) for run in runs] == [4_000_000] * 5


def test_the_runs_of_a_killed_launcher_are_ended_and_accounted_for(rig):
    shell = rig.start(rig.command("echo cursor=5 >>$TASK_REPORT; setsid sleep 99 & echo $$ $!; wait"))
    python = rig.start(rig.program("a.py", "import os, time\nprint(os.getpid(), os.getppid())\ntime.sleep(99)"))
    pids = [int(pid) for run in (shell, python) for pid in rig.printed(run).split()]
    rig.launcher.kill()
    unstarted = rig.start(rig.command("true"))
    rig.until(lambda: rig.link.done)
    assert rig.wait(shell).status == rig.wait(python).status == "lost"
    assert rig.wait(shell).events[-2].cursor == "5"
    assert rig.wait(unstarted).events == [Returned(unstarted)]
    wait_for(lambda: not any(map(is_alive, pids)))


def test_after_a_reboot_runs_are_lost_and_no_process_is_touched(rig):
    run = rig.start(rig.command("echo $$; exec sleep 99"))
    process = psutil.Process(int(rig.printed(run)))
    launcher = rig.launcher
    rig.link.close()
    launcher.kill()
    wait_for(lambda: not is_alive(launcher.pid))
    home = Path(rig.folder, rig.link.id)
    (home / "about").write_text("1 another-boot")
    with open(home / "journal.1", "ab") as file:
        file.write(b"\x05\0\0\0\xff\xfe\0\0\0\0\0\0")
    rig.adopt([run, 99])
    assert rig.wait(run).status == rig.wait(99).status == "lost"
    assert is_alive(process.pid)
    process.kill()


def test_a_killed_warm_parent_costs_no_run(rig):
    text = "import os, time\nprint(os.getppid())\nwhile not os.path.exists('go'): time.sleep(0.01)\nexit(4)"
    run = rig.start(program := rig.program("a.py", text))
    parent = psutil.Process(int(rig.printed(run)))
    assert parent.pid != rig.launcher.pid
    parent.kill()
    (rig.root / "go").touch()
    assert rig.wait(run).exit_code == rig.run(program).exit_code == 4


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_ROUNDS", 8))))
def test_a_kill_at_any_moment_leaves_a_true_account(rig, seed):
    rng = random.Random(seed)
    note = "with open('ran', 'a') as file: file.write(os.environ['TASK_RUN_ID'] + ' ')"
    resident = f"import os, runner\nclass A(runner.Task):\n  def invoke(self, context):\n    {note}"
    programs = [
        rig.command("echo $TASK_RUN_ID >>ran"),
        rig.program("a.py", f"import os\n{note}"),
        rig.program("b.py", resident, persistent=True),
    ]
    warmed = [rig.run(program).run for program in programs]
    launcher = rig.launcher
    runs = [rig.start(rng.choice(programs), flush=False) for _ in range(40)]
    rig.link.flush()
    time.sleep(rng.uniform(0, 0.05))
    if seed % 3:
        launcher.kill()
    if seed % 3 != 1:  # As when the engine is killed: its descriptors close, and it says nothing.
        rig.link._wire.socket.close()
        os.close(rig.link._lock)
        rig.adopt(runs)
    results = [rig.wait(run) for run in runs]
    ran = [int(run) for run in (rig.root / "ran").read_text().split() if int(run) not in warmed]
    for result in results:
        assert sum(isinstance(event, Ended | Returned) for event in result.events) == 1
        status = getattr(result.last, "status", "returned")
        assert ran.count(result.run) in {"succeeded": [1], "returned": [0], "lost": [0, 1] if seed % 3 else []}[status]


@pytest.mark.parametrize("name", ["a.sh", "a.py"])
def test_without_descriptors_runs_are_returned_until_there_are_some(rig, name):
    program = rig.program(name, "#\n")
    rig.run(program)
    running = rig.start(rig.command("sleep 99"))
    rig.started(running)
    launcher = rig.launcher
    limit = launcher.rlimit(resource.RLIMIT_NOFILE)
    launcher.rlimit(resource.RLIMIT_NOFILE, (3, limit[1]))
    assert "Too many open files" in rig.run(program._replace(args=("new",))).reason
    launcher.rlimit(resource.RLIMIT_NOFILE, limit)
    assert rig.run(program).status == "succeeded"


def test_when_it_cannot_write_runs_are_returned_and_outcomes_still_arrive(rig):
    running = rig.start(rig.command(WAITING))
    rig.printed(running)
    launcher = rig.launcher
    limit = launcher.rlimit(resource.RLIMIT_FSIZE)
    launcher.rlimit(resource.RLIMIT_FSIZE, (0, limit[1]))
    assert "File too large" in rig.run(rig.command("touch ran")).reason
    assert "File too large" in rig.run(rig.command("touch ran"), payload="1").reason
    rig.link.close()
    (rig.root / "go").touch()
    wait_for(lambda: not launcher.children())
    launcher.rlimit(resource.RLIMIT_FSIZE, limit)
    wait_for(lambda: not is_alive(launcher.pid))
    rig.adopt([running])
    assert (rig.wait(running).events[-2].data, rig.wait(running).exit_code) == (b"after\n", 3)
    assert not (rig.root / "ran").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_without_processes_runs_are_returned(rig):
    program = rig.command("echo up; exec sleep 99", account=NOBODY, cwd="/")
    for _ in range(2):
        rig.printed(rig.start(program))
    rig.launcher.rlimit(resource.RLIMIT_NPROC, (1, resource.getrlimit(resource.RLIMIT_NPROC)[1]))
    assert "no more processes" in rig.run(program).reason


def test_many_runs_fit_under_a_low_limit_on_files_which_they_inherit(tmp_path):
    text = f"""if True:
        import resource
        from tests.launcher.rig import Rig
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        rig = Rig({str(tmp_path)!r})
        runs = [rig.start(rig.command("ulimit -n; exec sleep 99")) for _ in range(50)]
        print(*{{rig.printed(run) for run in runs}})
        rig.close()
    """
    assert subprocess.check_output([sys.executable, "-c", text], cwd=Path(__file__).parents[2]).split() == [b"64"]


def test_runs_leave_no_descriptor_process_or_file_behind(rig):
    programs = [rig.command("echo progress=1 >>$TASK_REPORT"), rig.program("a.py", "1 / 0", warm=False)]
    rig.run(programs[0])
    launcher = rig.launcher
    before = launcher.num_fds(), sorted(os.listdir(f"{rig.folder}/{rig.link.id}"))
    for run in [rig.start(program, payload="1") for program in programs * 10]:
        rig.wait(run)
    assert (launcher.num_fds(), sorted(os.listdir(f"{rig.folder}/{rig.link.id}"))) == before
    assert launcher.children() == []


def test_without_proc_a_run_is_still_found_and_ended(monkeypatch):
    monkeypatch.setattr(kill_tree, "HAS_PROC", False)
    shell = subprocess.Popen(["sh", "-c", "setsid sleep 99 & echo $!; wait"], start_new_session=True, stdout=-1)
    with shell:
        child = int(shell.stdout.readline())
        termination = kill_tree.Termination(shell.pid, kill_tree.clock(), set(), is_alive=False)
        wait_for(lambda: termination.advance(kill_tree.ProcessTable()))
    assert not is_alive(child)


def test_the_calls_for_other_systems_do_the_same_work(tmp_path, monkeypatch):
    elsewhere = "import os;del os.memfd_create;sys.platform='darwin';from runner"
    monkeypatch.setattr(client, "_MAIN", client._MAIN.replace("from runner", elsewhere))
    rig = Rig(tmp_path)
    assert rig.run(rig.program("a.sh", "#\ncat", stdin="text")).out == "text"
    run = rig.start(rig.program("a.py", "import os\nos.system(f'setsid sleep 99 & echo {os.getppid()} $!; wait')"))
    parent, orphan = map(int, rig.printed(run).split())
    assert parent == rig.launcher.pid
    rig.link.stop(run, "asked")
    assert rig.wait(run).status == "stopped"
    assert not is_alive(orphan)
    rig.close()


def test_a_pid_that_was_given_to_another_process_is_left_alone():
    with subprocess.Popen(["sleep", "99"], start_new_session=True) as stranger:
        assert kill_tree.Termination(stranger.pid, kill_tree.clock() - 60, set(), is_alive=False).advance(
            kill_tree.ProcessTable()
        )
        assert stranger.poll() is None
        stranger.kill()
