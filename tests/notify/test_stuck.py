"""A run that holds up due times gives one alert and one warning."""

import json
import re

GATE = 'until [ -e "$OUT/go" ]; do sleep 0.02; done'


def test_each_run_that_holds_up_three_times_is_reported_once(project, postgres, web):
    project.env |= {"SCRIPTRUNNER_DATABASE": postgres.url, "SCRIPTRUNNER_PROJECT": "stuck"}
    project.write("scriptrunner.toml", f'notify = ["{web.url}"]')
    project.shell("skips.sh", "@every 300ms", GATE)
    project.shell("queues.sh", "@every 300ms @overlap queue", GATE)
    project.shell("holder.sh", "@schedule manual @lock db", GATE)
    project.shell("allowed.sh", "@every 300ms @overlap allow", GATE)
    runner = project.watch()
    project.start("run", "holder")
    project.await_runs("holder", "running")  # Or a slow run of one of these could be stuck with the lock itself.
    project.shell("waits.sh", "@every 300ms @lock db")
    project.shell("piles.sh", "@every 300ms @lock db @overlap allow")

    def warnings():
        return sorted(re.findall(r"warning +(\S+): run \d+ is stuck after \S+: (.*?);", runner.log))

    def alerts():
        bodies = "\n".join(json.loads(request.body)["message"] for request in web.taken)
        return sorted(re.findall(r"(\S+) is stuck: ", bodies))

    project.until(lambda: len(alerts()) >= 3 and any(run["missed"] >= 4 for run in project.runs("waits", "skipped")))
    assert alerts() == ["holder.sh", "queues.sh", "skips.sh"]
    assert [(task, text.replace("waits", "piles")) for task, text in warnings()] == [
        ("holder.sh", "it has held up 3 of piles.sh's due times in a row, by holding the lock db"),
        ("queues.sh", "it has held up 3 of its own due times in a row"),
        ("skips.sh", "it has held up 3 of its own due times in a row"),
    ]


def test_two_times_are_not_enough_and_ticks_count_together(project):
    project.shell("slow.sh", "@schedule asap", f'echo >>"$OUT/begun"; {GATE}')
    project.start("tick")
    project.await_lines("begun")
    assert ["is stuck" in project.cli("tick").stderr for _ in range(4)] == [False, False, True, False]
