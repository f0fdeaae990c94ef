import re
import shutil
import subprocess

import pytest

from runner.catalog.sources import system_cron
from runner.catalog.sources.crontab import slug
from runner.catalog.sources.crontab_lines import split_input
from runner.model.task import Catchup, Origin, Overlap


def lines(folder, text, name="my.crontab"):
    folder.write(name, text)
    return sorted(folder.scan().entries.values(), key=lambda entry: entry.spec.source.line or 0)


def test_variables_apply_to_later_lines_unexpanded(folder):
    text = (
        "@reboot one\r\nA = ' x '\r\n  B=$A # b\r\nHOME=/srv\r\nCRON_TZ=asia/tokyo\r\nMAILTO=\"\"\r\n0\t3 * * MON two"
    )
    one, two = (entry.spec for entry in lines(folder, b"\xef\xbb\xbf" + text.encode()))
    assert (one.source.variables, one.cwd, one.timing.schedules) == ((), "", ("@reboot",))
    assert dict(two.source.variables) == {
        "A": " x ",
        "B": "$A # b",
        "HOME": "/srv",
        "CRON_TZ": "asia/tokyo",
        "MAILTO": "",
    }
    assert (two.source.command, two.cwd, two.timing.timezone) == ("two", "/srv", "Asia/Tokyo")
    assert (two.source.origin, two.overlap, two.catchup) == (Origin.CRONTAB, Overlap.ALLOW, Catchup.SKIP)


@pytest.mark.parametrize(
    ("text", "command", "stdin"),
    [
        (r"date +\%d", "date +%d", ""),
        ("mail me%Hi,%%bye", "mail me", "Hi,\n\nbye\n"),
        (r"cat%100\% \n%", "cat", "100% \\n\n"),
        (r"test \! a\\%b", "test \\! a\\", "b\n"),
    ],
)
def test_percent(text, command, stdin):
    assert split_input(text) == (command, stdin)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("/usr/local/bin/backup.sh >> /var/log/x 2>&1", "backup"),
        ("cd /srv && DEBUG=1 ./manage.py clearsessions", "manage-clearsessions"),
        ("[ -x /bin/a ] && if true; then /bin/sweep; fi", "sweep"),
        ("mysqldump -u me -p hunter2 shop | gzip", "mysqldump"),
        ("curl https://example.org/hunter2", "curl"),
        ("curl example.org/5b1f0c1e-77aa", "curl"),
        ('PGPASSWORD="two words;more" pg_dump shop', "pg_dump-shop"),
        ("echo sesame | unlock", "echo"),
        ("php artisan.php sync Hunter2", "php-artisan-sync"),
        ("$APP/bin/backup.sh --all", "backup"),
        ("é", "job"),
    ],
)
def test_a_name_tells_what_runs_but_no_password(command, words):
    assert slug(command) == words


def test_names_survive_reordering_and_new_times(folder):
    before = lines(folder, "0 1 * * * job -a\n0 2 * * * job -b\n0 3 * * * job -a\n")
    after = lines(folder, "@daily job  -b\n5 5 * * * job -a\n6 6 * * * job -a\n")
    a, b, repeat = (entry.spec.name for entry in before)
    assert [entry.spec.name for entry in after] == [b, a, repeat]
    assert re.fullmatch(r"my\.crontab/job-[0-9a-f]{6}", a)
    assert repeat == f"{a}-2"


def test_tags_apply_to_the_line_right_below(folder):
    text = """
        # @task "Backup"
        # @timeout 1h
        # @overlap skip
        0 3 * * * one
        # @nice 1
        # @daily retired
        # @author me
        0 3 * * * two
        # @nice 2

        0 3 * * * three
        """
    one, two, three = (entry.spec for entry in lines(folder, text))
    assert (one.title, one.timeout, one.overlap) == ("Backup", 3_600_000, Overlap.SKIP)
    assert (two.title, two.nice, three.nice, folder.problems()) == ("two", None, None, [])
    assert [warning.line for warning in folder.scan().warnings] == [9]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("61 * * * * job", "61"),
        ("0 3 * * job", "five time fields and a command"),
        ("*/5 * * * * * job", "six time fields"),
        ("@sometimes job", "cron knows no @sometimes"),
        ("@every 5 job", "cron knows no @every"),
        ("@cron 0 3 * * * job", "cron knows no @cron"),
        ("@daily 0 3 * * * job", "stands for all five time fields"),
        ("0 3 * * * -x job", "an option that is not known"),
        ("0 3 * * * -n", "has no command"),
        ("0 3 * * PGPASSWORD=x job", "too few time fields"),
        ("0 22-2 * * * job", "runs backwards"),
        ("5/10 * * * * job", "has no range"),
        ("*//5 * * * * job", "not valid as minute"),
        ("1-5/x * * * * job", "not valid as minute"),
        ("export A=1", "remove `export`"),
        ("0 3 * * * root job", "move it to a file in cron.d/"),
        ("0 3 * * * nobody job", "move it to a file in cron.d/"),
        ("0 3 * * * caf\udce9", "not UTF-8"),
    ],
)
def test_a_bad_line_is_a_problem_for_that_line_alone(folder, line, message):
    entries = lines(folder, f"@daily sync /\n{line}\n@daily last\n".encode(errors="surrogateescape"))
    [problem] = folder.problems()
    assert problem.startswith("tasks/my.crontab:2: ")
    assert message in problem
    assert (entries[0].problems, entries[-1].problems) == ((), ())


def test_lines_below_a_bad_zone_do_not_run_at_the_wrong_time(folder):
    entries = lines(folder, "@daily a\nCRON_TZ=Mars\n@daily b\nCRON_TZ=UTC\n@daily c\n")
    assert [[problem.line for problem in entry.problems] for entry in entries] == [[], [2], []]


@pytest.mark.parametrize(
    "text", ["@daily a\n" * 10_001, "".join(f"A{n}=1\n" for n in range(201)), "#" * 2**21], ids=len
)
def test_limits(folder, text):
    folder.write("crontab", text)
    listing = folder.scan()
    assert (listing.entries, "the limit of" in listing.problems[0].message) == ({}, True)


def test_the_system_format(folder):
    folder.write("cron.d/jobs.txt", "@daily root skipped\n")
    good, no_user, unknown = lines(folder, "09,39 *  * * *  root  a b\n@daily /bin/a b\n@daily ghost-9 a\n", "cron.d/x")
    assert (good.spec.user, good.spec.source.command, good.spec.group, good.problems) == ("root", "a b", "cron.d", ())
    assert (no_user.fatal, "needs a user" in no_user.problems[0].message) == (True, True)
    assert (unknown.fatal, "no user ghost-9" in unknown.problems[0].message) == (True, True)
    assert "only letters, digits" in folder.ignored()["cron.d/jobs.txt"]


def test_run_parts_folders(folder):
    folder.write("cron.daily/b-plain", "echo\n# @group of files\n", 0o755)
    folder.write("cron.daily/a_binary", b"\x7fELF\0\0", 0o755)
    folder.write("cron.weekly/own", "#!/bin/bash\n# @schedule daily\n# @cwd /tmp\n", 0o755)
    folder.write("cron.daily/dot.sh", "# @task\n", 0o755)
    folder.write("cron.daily/no-run-bit", "#!/bin/sh\n")
    binary, plain, own = (entry.spec for entry in folder.scan().entries.values())
    assert (binary.source.shebang, plain.source.shebang, plain.source.origin) == ((), ("/bin/sh",), Origin.RUN_PARTS)
    assert (plain.timing.schedules, plain.cwd, plain.catchup) == (("25 6 * * *",), "/", Catchup.ONCE)
    assert (binary.lock, plain.lock, own.lock) == ("cron.daily", "cron.daily", "cron.weekly")
    assert (own.timing.schedules, own.cwd, folder.problems()) == (("daily",), "/tmp", [])
    assert set(folder.ignored()) == {"cron.daily/dot.sh", "cron.daily/no-run-bit"}


def test_a_run_parts_line_for_a_folder_that_is_here(folder):
    (folder.path / "cron.daily").mkdir()
    text = "25 6 * * * root { cd / && run-parts --report /etc/cron.daily; }\n@weekly root run-parts /etc/cron.weekly\n"
    daily, weekly = lines(folder, text, "cron.d/system")
    assert (daily.fatal, "would run twice" in daily.problems[0].message, weekly.problems) == (True, True, ())


def test_warnings(folder):
    folder.write("backup.sh", "# @task\n# @schedule daily\n")
    text = f"PATH=$PATH:/x\n@daily cd {folder.path} && ./backup.sh\n@daily /elsewhere/backup.sh\n@daily date +%F\n"
    lines(folder, text)
    path, twice, percent = map(str, folder.scan().warnings)
    assert "1: as under cron, $ and ~ are not expanded" in path
    assert "2: this runs backup.sh, which is a task itself" in twice
    assert "4: as under cron, % ends the command" in percent


def test_what_a_running_cron_has_too_is_held(folder, tmp_path, monkeypatch):
    folder.write("my.crontab", "0 3 * * * both\n0 4 * * * moved\n0 5 * * * only-here\n")
    folder.write("cron.daily/part", "#!/bin/sh\n", 0o755)
    folder.write("../etc/cron.daily/part", "#!/bin/sh\n", 0o755)
    theirs = folder.write(
        "../etc/cron.d/old", "0  3 * * *\troot both\n0 9 * * * root moved\n#0 5 * * * root only-here\n"
    )
    name = f"cron-{abs(hash(tmp_path)) % 10**9}"
    monkeypatch.setattr(system_cron, "DAEMONS", (name,))
    catalog = folder.catalog()

    def held():
        return {entry.spec.title: entry.held for entry in catalog.scan([]).entries.values() if entry.held}

    assert held() == {}
    (tmp_path / name).symlink_to(shutil.which("sh"))
    with subprocess.Popen([tmp_path / name, "-c", "read line"], stdin=subprocess.PIPE):
        assert list(held()) == ["part", "both"]
        assert str(theirs.resolve()) in held()["both"]
        assert "same command at other times" in catalog.scan().warnings[0].message
        theirs.write_text("")
        assert list(held()) == ["part"]
    assert held() == {}


@pytest.mark.parametrize(
    ("written", "read"),
    [("0 12,22-2 * * *", "0 12 * * *"), ("0 3 * * SAT-SUN,wed", "0 3 * * wed"), ("*/5/2 ** * * 5#2", "*/5 * * * 5")],
)
def test_what_cron_passes_over_in_a_time_is_a_warning(folder, written, read):
    [entry] = lines(folder, f"{written} job\n")
    assert (entry.problems, entry.spec.timing.schedules) == ((), (read,))
    assert f'runs as "{read}"' in folder.scan().warnings[0].message


@pytest.mark.parametrize("remark", ["@every 2 hours", "@reboot: see below", "@nightly", "@cron job for backups"])
def test_a_remark_neither_adds_times_to_a_line_nor_stops_it(folder, remark):
    [entry] = lines(folder, f"# {remark}\n30 */2 * * * job\n")
    assert (entry.problems, entry.spec.timing.schedules) == ((), ("30 */2 * * *",))


@pytest.mark.parametrize(
    ("ours", "theirs", "is_held"),
    [
        ("@daily", "00 00 * * *", True),
        ("0,30 3 * * sun", "*/30 3 * * 7", True),
        ("@reboot", "@reboot", True),
        ("61 3 * * *", "0 3 * * *", True),  # It would go on at its last good times.
        ("0 3 * * 1", "0 3 * * 2", False),
    ],
)
def test_a_line_is_held_however_its_times_are_spelled(folder, monkeypatch, ours, theirs, is_held):
    monkeypatch.setattr(system_cron, "cron_is_running", lambda: True)
    folder.write("../etc/cron.d/old", f"{theirs} root job\n")
    [entry] = lines(folder, f"{ours} job\n")
    assert bool(entry.held) == is_held


def test_a_carriage_return_inside_a_command_is_part_of_it(folder):
    (entry,) = lines(folder, "0 1 * * * tr -d '\r' < a > b\n")
    assert entry.spec.source.command == "tr -d '\r' < a > b"


def test_cronies_options_are_no_part_of_the_command(folder):
    text = "0 3 * * * root -n job -n\n-0 4 * * * root job -n\n-@daily root -q -n  job -n\n"
    specs = [entry.spec for entry in lines(folder, text, "cron.d/x")]
    assert [(spec.source.command, spec.source.mails_only_failures, *spec.timing.schedules) for spec in specs] == [
        ("job -n", True, "0 3 * * *"),
        ("job -n", False, "0 4 * * *"),
        ("job -n", True, "@daily"),
    ]
    assert folder.problems() == []


def test_random_delay_is_the_jitter_of_the_lines_below(folder):
    text = "@daily a\nRANDOM_DELAY=10\n@daily b\n# @jitter 1s\n@daily c\nRANDOM_DELAY=soon\n@daily d\n"
    assert [entry.spec.jitter for entry in lines(folder, text)] == [0, 600_000, 1000, 0]
    assert [warning.line for warning in folder.scan().warnings] == [6]


@pytest.mark.parametrize(
    ("name", "debians_cron", "is_held"),
    [("shop.cron", False, True), ("shop.rpmsave", False, False), ("shop.off", True, False), ("shop", True, True)],
)
def test_a_dotted_name_in_cron_d_counts_if_cron_runs_it(folder, monkeypatch, name, debians_cron, is_held):
    monkeypatch.setattr(system_cron, "cron_is_running", lambda: True)
    monkeypatch.setattr(system_cron, "_DAEMON_PATH", str(folder.path))
    folder.write(f"../etc/cron.d/{name}", "-0 3 * * * root -n job\n")
    if debians_cron:
        folder.write("../etc/default/cron", "")
    [entry] = lines(folder, "0 3 * * * job\n")
    assert bool(entry.held) == is_held


def test_an_unknown_tag_in_a_file_from_cron_is_a_remark(folder):
    folder.write("cron.daily/part", "#!/bin/sh\n# @reviewer ops\n", 0o755)
    folder.write("my.crontab", "# @ops keep this\n@daily a\n# @task b\n# @maxRuntime 5m\n@daily b\n")
    assert (folder.problems(), [warning.line for warning in folder.scan().warnings]) == ([], [4])
