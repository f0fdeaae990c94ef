"""Keys and rates across hosts, judged by what the scripts themselves leave behind."""

from datetime import datetime

from tests.cluster.scripts import ORDERED, lines_of

KEYS, JOBS_PER_KEY = 6, 150
POSTER = f"""
import runner
for number in range({JOBS_PER_KEY}):
    for key in range({KEYS}):
        runner.post("ordered", [key, number], key=key, priority=number % 3)
"""


def test_two_hosts_keep_each_keys_order_and_a_rate_through_a_kill(cluster):
    a, b = cluster(2)
    for host in (a, b):
        host.python("ordered.py", "@queue @workers 4 @retryDelay 20ms", ORDERED)
        host.python("poster.py", "@schedule manual", POSTER)
        host.shell("rated.sh", "@queue @workers 4 @rate 5/500ms", 'date +%s.%N >> "$OUT/rated"')
    first, _ = a.watch(), b.watch()
    a.cli("post", "rated", "--stdin", input=lines_of(range(20)))
    b.cli("post", "poster")
    a.await_lines("key-0", 30)
    first.kill()
    a.watch()
    a.until(lambda: len(a.runs("poster", "succeeded")) == 1 and a.json("jobs") == [], timeout=60)

    expected = [number for number in range(JOBS_PER_KEY) for _ in range(1 + (number % 50 in (20, 40)))]
    hosts = set()
    for key in range(KEYS):
        lines = [line.split() for line in a.lines(f"key-{key}")]
        assert [int(number) for number, _ in lines] == expected
        hosts.update(host for _, host in lines)
    assert hosts == {"a", "b"}
    # A script reads the clock some time after its start, so its own times are only checked over three windows.
    stamps = sorted(map(float, a.lines("rated")))
    starts = sorted(run["started_at"] for run in a.runs("rated"))
    assert len(stamps) == len(starts) == 20 and stamps[-1] - stamps[0] > 1
    assert min(seconds(later) - seconds(earlier) for earlier, later in zip(starts, starts[5:], strict=False)) > 0.495


def seconds(text):
    return datetime.fromisoformat(text).timestamp()
