"""A copy of a task never runs beside it, and a real task is never taken for a copy without a word."""

import os

import pytest

BILL = "#!/bin/sh\n# @task\n# @schedule daily\necho bill\n"
TITLED = BILL.replace("@task", "@task Billing")
SUFFIXES = ".20270104 .2027-01-04 .off .new .dist .1 .bak2 .bak.3 -old _bak -20270104 .alice .before-fix 2 .~1~ .copy"
COPIES = [
    *(f"bill.sh{suffix}" for suffix in SUFFIXES.split()),
    *(f"bill{mark}.sh" for mark in [" (1)", "(2)", " copy", " copy 2", " - Copy", " - Copy (2)", " (copy)", " 2"]),
    *(f"bill{mark}.sh" for mark in [" (another copy)", " (3rd copy)", " - Kopie", " copie", " - 副本", "のコピー"]),
    *(f"bill{mark}.sh" for mark in [".bak", ".old", "_old", "-old2", "_bak", "-copy", ".orig", ".new", ".backup"]),
    *(f"bill{mark}.sh" for mark in ["_20270104", "-2027-01-04", "_backup_20270104", "_old_2027-01-04_1200"]),
    *(f"bill{mark}.sh" for mark in [" (conflicted copy 2027-01-04)", " (case conflict)", "-DESKTOP-4F2K9QA"]),
    "bill.sync-conflict-20270104-120000-ABCDEFG.sh",
    "Copy of bill.sh",
    "bill.sh (1)",
    "bill.sh copy",
]


def test_a_copy_is_ignored_even_after_the_original_was_edited(folder):
    folder.write("bill.sh", BILL + "echo more\n")
    for name in COPIES:
        folder.write(name, BILL)
    assert (list(folder.scan().entries), folder.problems()) == (["bill.sh"], [])
    assert set(folder.ignored()) == set(COPIES)


@pytest.mark.parametrize("name", ["bill.sh.off", "bill.sh-old", "bill.bak.sh", "bill (1).sh", "bill.pl.1", "bill.new"])
def test_a_task_that_was_renamed_to_turn_it_off_is_off(folder, name):
    folder.write(name, BILL)
    assert (folder.scan().entries, list(folder.ignored())) == ({}, [name])


@pytest.mark.parametrize("name", ["bill_backup.sh", "bill-new.sh", "bill_v2.sh", "old_bill.sh", "archive/bill.sh"])
def test_a_name_that_may_be_a_tasks_own_needs_the_same_content_or_title(folder, name):
    folder.write("bill.sh", BILL)
    folder.write(name, BILL)
    assert (list(folder.scan().entries), list(folder.ignored())) == (["bill.sh"], [name])
    assert "taken for a copy of tasks/bill.sh" in folder.scan().warnings[0].message
    folder.write(name, BILL + "echo other\n")
    assert len(folder.scan().entries) == 2
    for each in ("bill.sh", name):
        folder.write(each, BILL.replace("@task", "@task Billing") + f"echo {each}\n")
    assert list(folder.scan().entries) == ["bill.sh"]


@pytest.mark.parametrize("copy", ["db copy", "db (1)", "db - Copy", "db.bak", "db_old", "db.20270104", "db-backup"])
def test_a_copied_folder(folder, copy):
    for name in ("db", copy):
        folder.write(f"{name}/bill.sh", BILL)
        folder.write(f"{name}/my.crontab", "@daily job\n")
    assert {name.partition("/")[0] for name in folder.scan().entries} == {"db"}


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        *(("my.crontab", copy) for copy in ["my copy.crontab", "my_old.crontab", "my.crontab.1", "my (1).crontab"]),
        ("crontab", "crontab.20270104"),
        ("cron.d/shop", "cron.d/shop-old"),
    ],
)
def test_a_copied_crontab(folder, original, copy):
    user = "root " * ("/" in original)
    folder.write(original, f"@daily {user}job\n@daily {user}added\n")
    folder.write(copy, f"@daily {user}job\n")
    assert (len(folder.scan().entries), list(folder.ignored())) == (2, [copy])


def test_real_tasks_keep_running(folder):
    names = """copy.sh old.sh new.py backup.sh db.sh db-backup.sh sync.py sync.new-users.py report.py report_2027.py
        run.pl run.sh purge_old.sh turn-off.sh users.py users_new.py job1.sh job10.sh job-2.sh job.sh deploy.sh.py
        renew-acme.sh-certs example.com.sh backup/db.sh old/users.py python3.12 copy-files.sh
        mysql_bak.sh lights.sh lights-off.sh clean.sh clean-tmp.sh users-inactive.py feed.php5 tool.py3"""
    for name in [*names.split(), "offsite copy.sh", "report (weekly).py"]:
        folder.write(name, BILL + f"echo {name}\n")
    assert (folder.ignored(), folder.scan().warnings) == ({}, ())


def test_a_title_of_its_own_shows_that_it_is_no_copy(folder):
    folder.write("purge.sh", BILL)
    folder.write("purge_old.sh", BILL.replace("@task", "@task Purge old rows"))
    assert list(folder.scan().entries) == ["purge.sh", "purge_old.sh"]


def test_a_copy_stays_ignored_while_its_original_is_turned_off(folder):
    folder.write("bill.sh.off", BILL)
    folder.write("bill copy.sh", BILL)
    assert folder.scan().entries == {}


@pytest.mark.parametrize("name", ["bill2.sh", "billcopy.sh", "bill_before_fix.sh", "@eaDir/bill.sh"])
def test_a_marked_name_with_the_same_content_and_no_title(folder, name):
    for each in ("bill.sh", name):
        folder.write(each, BILL)
    assert list(folder.scan().entries) == ["bill.sh"]


@pytest.mark.parametrize("name", ["bill", "bill_jan4.sh", "a.sh"])
def test_the_same_content_and_title_make_a_copy_of_any_name(folder, name):
    os.utime(folder.write("bill.sh", TITLED), (1, 1))
    folder.write(name, TITLED)
    listing = folder.scan()
    assert list(listing.entries) == ["bill.sh"]
    assert "taken for a copy of tasks/bill.sh; change its title" in listing.warnings[0].message


def test_the_same_script_may_run_twice_by_a_link_in_another_folder_or_with_other_settings(folder):
    for name in ("bill.sh", "swiss.sh", "customer/bill.sh"):
        folder.write(name, TITLED)
    (folder.path / "linked.sh").symlink_to("bill.sh")
    folder.write("scriptrunner.toml", '[tasks."swiss.sh"]\nargs = "--country ch"\n')
    assert (len(folder.scan().entries), folder.scan().warnings) == (4, ())
