"""Seeded tests on files that are mangled at random. FUZZ_ROUNDS makes them longer."""

import contextlib
import os
import random
import re

import pytest

from runner.catalog.dependencies import _cycles
from runner.catalog.describe import describe
from runner.catalog.header.tags import TAGS
from runner.model.errors import UserError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
EXAMPLES = [(tag.name, tag.example) for tag in TAGS if tag.name not in ("listener", "allow", "deny", "after")]
SAMPLES = {
    "a.sh": "#!/bin/sh\n" + "".join(f"# @{name} {value}\n" for name, value in EXAMPLES) + "cat <<E\n# @task\nE\n",
    "a.py": '"""Hi.\n@task "A"\n@after a\n"""\nfrom runner import Task\nclass A(Task):\n  x = "@every 1s"\n',
    "b.py": '# ---\n# task: A\n# schedule: ["*/5 * * * *", daily]\n# env:\n#   A: b\n# until: 2100-01-01\n# ---\n',
    "crontab": "A='b'\nCRON_TZ=UTC\nHOME=/x\n# @nice 1\n*/5 1-3 * jan mon cd ~ && a.sh \\% %b\n@daily run-parts x\n",
    "cron.d/a": "# @user root\n0 3 * * * root a.sh\n",
    ".env": "A=1\nexport B=\"x\\ny\" # c\nC='d'\n",
    "scriptrunner.toml": 'web = 80\nqueues = {a = 1}\nkeep_output = "1GB"\ncwd = "~"\n[tasks.a]\ncall = "a:b"\n'
    'kwargs = {a = [1]}\nenv = {A = 1}\nfrom = 2100-01-01\n[tasks.b]\nscript = "a.sh"\n[env.x.tasks.a]\nnice = 1\n',
}
PIECES = [
    *"\n\r\t\0 \"'\\#@%*/,-:=.[]{}&!|>~²“é\u2028\ufeff",
    "---",
    '"""',
    "*/",
    "9" * 30,
    "\\u0000",
    "\\ud800",
    "true",
]


def mangled(random, text):
    for _ in range(random.randint(1, 4)):
        at, other = random.randrange(len(text) + 1), random.randrange(len(text) + 1)
        piece = random.choice([random.choice(PIECES), "", text[other : other + 20], "\udcff"])
        text = text[:at] + piece + text[at + random.choice([0, 0, 1, 5]) :]
    return text.encode(errors="surrogateescape")


@pytest.mark.parametrize("name", SAMPLES)
def test_no_file_causes_a_crash_or_a_message_of_two_lines(folder, name):
    seeded = random.Random(name)
    for _ in range(ROUNDS):
        folder.write(name, mangled(seeded, SAMPLES[name]))
        with contextlib.suppress(UserError):
            listing = folder.scan()
            problems = [*listing.problems, *listing.warnings]
            for entry in listing.entries.values():
                problems += entry.problems
                assert entry.problems or not re.search("[\0\ud800-\udfff]", "".join(map("".join, describe(entry.spec))))
            assert all(str(problem).isprintable() for problem in problems)


def test_no_slip_of_one_character_turns_a_schedule_into_a_loop(folder):
    line = "# @schedule 0 3 * * *"
    for at in range(len(line)):
        for slip in ("", " ", "x", "#", "@", line[at] * 2):
            folder.write("a.sh", f"#!/bin/sh\n# @task\n{line[:at]}{slip}{line[at + 1 :]}\ntrue\n")
            entry = folder.scan().entries["a.sh"]
            assert entry.problems or not entry.spec.is_loop, (at, slip)


def test_what_show_prints_reads_back_the_same(folder):
    folder.write_tasks_of_examples()
    seeded = random.Random(1)
    visible = [pair for pair in EXAMPLES if pair[0] not in ("task", "notify", "ping", "user", "cwd")]
    for _ in range(50):
        first = describe(
            folder.tagged("@cwd /", *(f"@{name} {value}" for name, value in seeded.sample(visible, 12))).spec
        )
        assert describe(folder.spec("".join(f"# @{name} {value}\n" for name, value in first))) == first


def test_cycles_are_the_tasks_that_reach_themselves():
    seeded = random.Random(2)
    for _ in range(300):
        graph = {name: seeded.sample("abcdefgh", seeded.randint(0, 2)) for name in "abcdefg"}
        reach = {name: set(others) for name, others in graph.items()}
        for _ in graph:
            reach = {name: others.union(*(reach.get(other, ()) for other in others)) for name, others in reach.items()}
        assert sorted(name for cycle in _cycles(graph) for name in cycle) == [n for n in graph if n in reach[n]]


def test_cycles_in_very_long_chains():
    count = 5000
    ring = {str(n): [str((n + 1) % count)] for n in range(count)}
    assert (_cycles(ring), _cycles(ring | {"0": []})) == ([set(ring)], [])
    pairs = {str(n): [str(n ^ 1), str(n + 2)] for n in range(count)}
    assert sorted(map(len, _cycles(pairs))) == [2] * (count // 2)
    assert len(_cycles({"hub": list(ring)} | {name: [name] for name in ring})) == count
