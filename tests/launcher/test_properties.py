"""Whatever is asked of a launcher, in whatever order, each run gets one true ending and nothing is left over."""

import os
import random
import time
from contextlib import suppress

import psutil
import pytest

from runner.launcher.protocol import Ended, Returned, Started
from tests.harness import is_alive, wait_for

NOTE = "with open('ran', 'a') as file: file.write(os.environ['TASK_RUN_ID'] + ' ')"
TEXTS = {
    "a.sh": "#\necho $TASK_RUN_ID >>ran; sleep 0.01",
    "a.py": f"import os, json\n{NOTE}",
    "b.py": f"import os, time, mine\n{NOTE}\ntime.sleep(0.02)\n1 / 0",
    "class.py": f"import os, runner, mine\nclass A(runner.Task):\n  def invoke(self, context):\n    {NOTE}",
}


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_ROUNDS", 4))))
def test_random_requests_edits_and_kills(rig, seed):
    rng = random.Random(seed)
    rig.write("mine.py", "")
    (rig.root / "ran").touch()
    programs = {name: rig.program(name, text) for name, text in TEXTS.items()}
    launcher = rig.launcher
    runs = []
    for _ in range(150):
        name, now = rng.choice(list(TEXTS)), int(time.time() * 1000)
        action = rng.choices(range(9), [10, 2, 2, 1, 1, 1, 1, 0.5, 8])[0]
        if action == 0:
            timing = rng.choice([{}, {"not_before": now + 20}, {"follows": rng.choice([0, *runs[-3:]])}])
            runs.append(rig.start(programs[name], worker=rng.randrange(2), flush=False, **timing))
        elif action == 1:
            rig.link.prepare([programs[name]] * rng.randint(1, 3), now + 50)
        elif action == 2 and runs:
            rig.link.stop(rng.choice(runs[-5:]), "asked")
        elif action == 3:
            rig.link.retire(name)
        elif action == 4:
            programs[name] = rig.program(name, warm=rng.random() < 0.8, timeout=rng.choice([None, 15]))
        elif action == 5:
            rig.write(rng.choice(["mine.py", "_preload.py", "_bootstrap.py"]), rng.choice(["", "import os", "1 / 0"]))
        elif action == 6:
            os.utime(programs[name].script)
            programs[name] = rig.program(name) if rng.random() < 0.8 else programs[name]
        elif action == 7 and (children := launcher.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                rng.choice(children).kill()
        else:
            rig.pump(0.01)
    results = [rig.wait(run) for run in runs]
    ran = [int(run) for run in (rig.root / "ran").read_text().split()]
    for result in results:
        assert sum(isinstance(event, Ended | Returned) for event in result.events) == 1
        assert sum(isinstance(event, Started) for event in result.events) <= 1
        status = getattr(result.last, "status", "returned")
        assert ran.count(result.run) in {"succeeded": [1], "returned": [0]}.get(status, [0, 1])
        assert "launcher/child" not in result.err
    left = [launcher, *launcher.children(recursive=True)]
    rig.link.close()
    wait_for(lambda: not os.path.exists(f"{rig.folder}/{rig.link.id}") and not any(is_alive(p.pid) for p in left))
