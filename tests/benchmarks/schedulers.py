"""How each scheduler is set up. All run the same files with the same interpreter, and no shell in between.

- scriptrunner: `scriptrunner watch`, with no settings.
- APScheduler: see programs/apscheduler_app.py.
- cronstable: commands as lists; the durable store on, for history; both streams captured and archived. Its endpoint
  for jobs, which these scripts do not use, is off. It uses uvloop and orjson, from its `speedups` extra.

Each takes a time of day in UTC, and runs every script daily at that time; None means once, at start-up.
"""

import json
import sys
import time

from tests.benchmarks.trials import CORES, Peer, await_stamps, await_text, check_history, installed, program


def write_scripts(project, scripts, due, runs_first=False):
    schedule = "@reboot" if due is None else time.strftime("daily at %H:%M:%S", time.gmtime(due))
    schedule += "\n# @schedule @reboot" * runs_first
    for name, body in scripts.items():
        shebang = "#!/bin/bash\n" if name.endswith(".sh") else ""
        (project.tasks / name).write_text(f"{shebang}# @task\n# @schedule {schedule}\n{body}")


class Scheduler:
    runs_first = False  # Each script also runs as the scheduler starts, and that run is not timed.

    def __init__(self, project, scripts, due):
        self.project, self.names = project, list(scripts)
        write_scripts(project, scripts, due, self.runs_first)
        self.configure(due)

    def configure(self, due):
        """What it needs besides the scripts."""

    def command(self, name):
        return ["/bin/bash" if name.endswith(".sh") else sys.executable, str(self.project.tasks / name)]

    def start(self):
        """Returns once it is ready."""
        self.runner = self.launch()
        await_text(self.project, self.runner.log_file, self.ready, pause=0.01, patience=300)


class Ours(Scheduler):
    ready = "watching "

    def launch(self):
        return self.project.start("watch")

    def check_history(self):
        count = len(self.names) * (1 + self.runs_first)
        assert {run["task"] for run in check_history(self.project, count)} == set(self.names)


class OursAfterARun(Ours):
    runs_first = True

    def start(self):
        super().start()
        await_stamps(self.project, len(self.names))
        (self.project.out / "stamps").unlink()


class APScheduler(Scheduler):
    ready = "ready"

    def __init__(self, *args, pool=2 * CORES):
        self.pool = pool
        super().__init__(*args)

    def configure(self, due):
        jobs = {"due": due, "pool": self.pool, "commands": list(map(self.command, self.names))}
        (self.project.root / "jobs.json").write_text(json.dumps(jobs))

    def launch(self):
        return Peer(self.project, program("apscheduler_app.py", "jobs.json"))

    def check_history(self):
        results = [json.loads(line)[1:] for line in self.project.lines("history")]
        assert results == [[0, "done\n", ""]] * len(self.names), results[:5]


class Cronstable(Scheduler):
    ready = "backend ready"

    def configure(self, due):
        schedule = "@reboot" if due is None else time.strftime("%S %M %H * * * *", time.gmtime(due))
        lines = ["state:", f"  path: {self.project.root}/store", "  jobApi:", "    enabled: false"]
        lines += ["defaults:", "  captureStdout: true", "  captureStderr: true", "  archiveOutput: true", "jobs:"]
        for name in self.names:
            lines += [f"  - name: {name}", f'    schedule: "{schedule}"', "    command:"]
            lines += [f"      - {word}" for word in self.command(name)]
        (self.project.root / "jobs.yaml").write_text("\n".join([*lines, ""]))

    def launch(self):
        return Peer(self.project, [installed("cronstable"), "--config", "jobs.yaml"])

    def check_history(self):
        records = self.project.root.glob("store/default/records/runs*/*.json")
        outcomes = [json.loads(record.read_text())["data"]["outcome"] for record in records]
        assert outcomes == ["success"] * len(self.names), f"{len(outcomes)} runs: {set(outcomes)}"
