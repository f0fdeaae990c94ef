"""Joins across hosts, while runners are killed."""

import random
import time
from collections import Counter

NOTE = 'echo "$TASK_NAME $TASK_PIPELINE_ID" >> "$OUT/ran"'
PIPELINES = 40


def test_each_join_fires_once_and_after_all_that_it_needs(cluster):
    chance, (user, *_) = random.Random(1), (hosts := cluster(3))
    for host in hosts:
        host.shell("first.sh", "@every 1m @until 2020-01-02 @workers 3", NOTE)  # No time of today adds a pipeline.
        for side in "abc":
            host.shell(f"{side}.sh", "@after first @workers 3", f"sleep 0.1; {NOTE} # {side}")
        host.shell("join.sh", "@needs a, b, c @workers 3", f"{NOTE} # join")
        host.shell("last.sh", "@finally first @workers 3", f"{NOTE} # last")
    runners = [host.watch() for host in hosts]
    user.cli("backfill", "first", "--from", "2020-01-01 00:01", "--until", f"2020-01-01 00:{PIPELINES}")

    def count(task):
        return sum(line.startswith(task) for line in user.lines("ran"))

    for _ in range(4):
        time.sleep(chance.uniform(0, 0.3))
        victim = chance.randrange(3)
        runners[victim].kill()
        runners[victim] = hosts[victim].watch()
    user.until(lambda: count("last") >= PIPELINES, timeout=90)
    user.until(lambda: not user.runs(status="running"))

    lines = [line.split() for line in user.lines("ran")]
    assert set(Counter(map(tuple, lines)).values()) == {1} and len(lines) == 6 * PIPELINES
    for pipeline in {pipeline for _, pipeline in lines}:
        assert [task for task, its in lines if its == pipeline][-2:] == ["join.sh", "last.sh"]
