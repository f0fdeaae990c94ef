"""@onFile on hosts that share a database."""

NOTE = 'echo "$WHERE ${TASK_FILE##*/} $(cat "$TASK_FILE")" >> "$OUT/taken"'


def test_a_shared_folder_gives_one_job_for_each_file_and_each_host_one_under_host_each(cluster, tmp_path):
    hosts, names = cluster(2), [f"{number}.csv" for number in range(200)]
    (inbox := tmp_path / "shared").mkdir()
    for host in hosts:
        host.shell("load.sh", f"@onFile {inbox}/*.csv @workers 2", NOTE)
        host.shell("each.sh", f"@onFile {inbox}/0.csv @host each", 'echo "$WHERE" >> "$OUT/each"')
    runners = [host.watch() for host in hosts]
    for name in names:
        (inbox / name).write_text("x")
    hosts[0].await_lines("taken", len(names))
    assert sorted(hosts[0].await_lines("each", 2)) == ["a", "b"]
    for host, runner in zip(hosts, runners, strict=True):
        runner.stop()
        host.cli("tick")
    assert sorted(line.split()[1] for line in hosts[0].lines("taken")) == sorted(names)


def test_a_local_file_runs_on_its_own_host_beside_posted_jobs(cluster):
    a, b = hosts = cluster(2)
    for host in hosts:
        host.shell("load.sh", "@onFile ../inbox/ @workers 2", f'[ -z "$TASK_FILE" ] || {NOTE}')
        (host.root / "inbox").mkdir()
    runners = [host.watch() for host in hosts]
    a.cli("pause", "load")
    for number in range(20):
        for host in hosts:
            (host.root / "inbox" / str(number)).write_text(host.root.name)
    for _ in range(3):
        a.cli("post", "load")
    a.until(lambda: len(a.json("jobs", "--limit", 100)) == 43)
    runners[0].stop()
    a.cli("resume", "load")
    b.await_runs("load", "succeeded", 23)  # The jobs of the host that is down hold up no others, and are left to it.
    waiting = [job["waits_for"] for job in b.json("jobs", "--limit", 100)]
    assert waiting == ["only the host a can run it, and no runner is up there"] * 20
    a.watch()
    assert sorted(a.await_lines("taken", 40)) == sorted(f"{host} {n} {host}" for host in "ab" for n in range(20))


def test_a_host_that_sees_the_file_takes_its_job_over_from_one_that_died(cluster, tmp_path):
    a, b = hosts = cluster(2)
    (inbox := tmp_path / "shared").mkdir()
    for host in hosts:
        host.shell("load.sh", f"@onFile {inbox}/", NOTE)
    runner = a.watch()
    a.cli("pause", "load")
    (inbox / "f").write_text("x")
    (job,) = a.until(lambda: a.json("jobs"))
    runner.kill()
    b.watch()
    b.cli("resume", "load")
    assert [run["job"] for run in b.await_runs("load", "succeeded")] == [job["id"]]
    assert b.lines("taken") == ["b f x"]
