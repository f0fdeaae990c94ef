"""Which job ate the memory, and which run mentions this order?"""


def test_each_question_takes_one_command(either):
    project = either
    project.write(".env", "API_TOKEN=hunter2-hunter2\n").chmod(0o600)
    project.python("large.py", "@queue", "data = b'x' * 60_000_000; print('order 4711 exported')")
    project.shell("small.sh", "@queue", 'printf "\\033[1mord"; sleep 0.1; echo "er 4711 sent with $API_TOKEN"')
    for task in ("small", "large", "small"):
        project.cli("run", task)

    largest, *others = project.json("runs", "--since", "1h", "--sort", "memory")
    assert largest["task"] == "large.py" and 60e6 < largest["max_rss"] < 90e6 and largest["cpu_ms"] > 0
    assert [run["max_rss"] < 6e6 for run in others] == [True, True]
    heading, first, *_ = project.cli("runs", "--sort", "memory").stdout.splitlines()
    assert first[heading.index("MEMORY") :].split()[0].endswith("MB") and "large.py" in first
    assert project.cli("runs", "--until", "1h").stdout == "No runs.\n"

    hits = project.json("logs", "--grep", "order 4711")
    assert [(hit["run"], hit["task"]) for hit in hits] == [(3, "small.sh"), (2, "large.py"), (1, "small.sh")]
    assert hits[0]["line"] == "order 4711 sent with ***"
    done = project.cli("logs", "--grep", "4711", "small", "--limit", 1)
    assert done.stdout.startswith("run 3  small.sh  ") and done.stdout.count("\n") == 1 and "More lines" in done.stderr
    assert project.cli("logs", "--grep", "hunter2", code=1).stdout == ""
    assert "part of one line" in project.cli("logs", "--grep", "", code=2).stderr
