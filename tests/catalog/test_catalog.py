import errno
import os
import subprocess
import sys
import time

import pytest

from runner.catalog import catalog as folder_module
from runner.catalog.digest import folder_digest
from runner.catalog.environment.dotenv_file import read_env
from runner.catalog.hooks import nearest, nearest_named
from runner.model.errors import UserError

TASK = "# @task\n"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root refuses what others can write")


def test_only_changed_files_are_read_again(folder, monkeypatch):
    folder.write("a.sh", TASK)
    folder.write("after.sh", TASK + "# @after a\n")
    edited = folder.write("b.sh", TASK)
    time.sleep(0.03)  # A file that is newer than the clock's tick is always read again.
    catalog = folder.catalog()
    first = catalog.scan()
    read, real = [], folder_module.read_file
    monkeypatch.setattr(folder_module, "read_file", lambda item, *rest: read.append(item.path) or real(item, *rest))
    assert catalog.scan() is first
    edited.write_text(TASK + "# @nice 1\n")
    second = catalog.scan()
    assert read == [str(edited)]
    assert [second.entries[name] is entry for name, entry in first.entries.items()] == [True, True, False]


def test_a_quick_edit_of_the_same_size_is_seen(folder):
    catalog = folder.catalog()
    for nice in range(10):
        folder.write("a.sh", f"# @task\n# @nice {nice}\n")
        assert catalog.scan().entries["a.sh"].spec.nice == nice


def test_a_scan_of_paths(folder):
    catalog = folder.catalog()
    catalog.scan()
    a, _ = folder.write("a.sh", TASK), folder.write("b.sh", TASK)
    assert list(catalog.scan([str(a)]).entries) == ["a.sh"]
    a.unlink()
    assert list(catalog.scan([str(a)]).entries) == []
    assert "new/deep/c.sh" in catalog.scan([str(folder.write("new/deep/c.sh", TASK))]).entries


def test_broken_settings_keep_the_last_good_ones(folder):
    folder.write("scriptrunner.toml", 'max_parallel = 3\n[tasks.a]\ncommand = "true"\n')
    catalog = folder.catalog()
    good = catalog.scan()
    folder.write("scriptrunner.toml", "max_parallel = = 4\n")
    broken = catalog.scan()
    assert (broken.settings, broken.entries) == (good.settings, good.entries)
    assert str(broken.problems[0]).startswith("tasks/scriptrunner.toml:1: not valid TOML")
    folder.write("a.sh", TASK)
    folder.write("scriptrunner.toml", 'timezone = "Asia/Tokyo"\nproject = "other"\n')
    mended = catalog.scan([])
    assert (mended.problems, mended.entries["a.sh"].spec.timing.timezone) == ((), "Asia/Tokyo")
    assert (mended.settings.state, "restarted" in mended.warnings[0].message) == (good.settings.state, True)


def test_lack_of_descriptors_deletes_no_task(folder, monkeypatch):
    def exhausted(*arguments):
        raise OSError(errno.EMFILE, "Too many open files")

    folder.write("a.sh", TASK)
    catalog = folder.catalog()
    catalog.scan()
    folder.write("b.sh", TASK)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", exhausted)
        listing = catalog.scan()
    assert (list(listing.entries), "Too many open files" in listing.problems[0].message) == (["a.sh"], True)
    listing = catalog.scan([])
    assert (list(listing.entries), listing.problems) == (["a.sh", "b.sh"], ())


def test_the_stamp_changes_with_what_a_scan_reads(folder):
    script = folder.write("db/a.sh", TASK)
    settings = folder.catalog().settings
    stamps = [folder_digest(settings)]
    folder.write("db/__pycache__/a.pyc", "")
    folder.write("db/.a.sh.swp", "")
    assert folder_digest(settings) == stamps[0]
    for change in (
        lambda: script.write_text(TASK * 2),
        lambda: script.rename(folder.path / "db/b.sh"),
        lambda: folder.write("scriptrunner.toml", ""),
        lambda: folder.write("my.crontab", ""),
        lambda: folder.write("../etc/crontab", ""),
        lambda: (folder.path / "db").chmod(0o777),
    ):
        change()
        stamps.append(folder_digest(settings))
    assert len(set(stamps)) == len(stamps)


def test_commands_import_nothing_heavy(folder):
    folder.write("scriptrunner.toml", 'timezone = "UTC"\nkeep_for = "1d"\n')
    folder.write("a.crontab", "@daily true\n")
    code = (
        "import sys; from runner.catalog import hooks; from runner.catalog.header import tags; "
        "from runner.catalog import digest; from runner.config import settings; "
        "digest.folder_digest(settings.load_settings({})); "
        "print({'yaml', 'watchdog', 'cronsim', 'psutil', 'dotenv'} & set(sys.modules)); "
        "from runner.catalog.catalog import Catalog; Catalog({}).scan(); print('yaml' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\nFalse\n"


def test_the_nearest_hook_of_each_kind_applies(folder):
    for name in [".env", "_bootstrap.py", "db/_bootstrap.py", "db/.env/pyvenv.cfg", "../_preload.py", "db/x/a.sh"]:
        folder.write(name, "")
    root = str(folder.path)
    assert nearest(root, f"{root}/db/x") == ("", "", f"{root}/db/_bootstrap.py")
    assert nearest(root, "/usr/bin") == ("", "", f"{root}/_bootstrap.py")
    assert {nearest_named(root, start, ".env") for start in (f"{root}/db/x", "/usr/bin")} == {f"{root}/.env"}
    (folder.path / "_preload.py").symlink_to("gone")
    with pytest.raises(UserError, match="_preload.py: cannot be read"):
        nearest(root, root)


def test_env_files(folder):
    path = folder.write(".env", '\ufeff# note\r\nexport A = pa$word\r\n\r\nB="x\r\ny" # two\r\nC=\r\n'.encode())
    assert read_env(str(path)) == {"A": "pa$word", "B": "x\ny", "C": ""}


@pytest.mark.parametrize("line", ['B="hunter2', "hunter2", "B: hunter2", "B=“hunter2”", "B=hunter\udce9"])
def test_a_bad_line_in_an_env_file(folder, line):
    path = folder.write(".env", f"A=1\n\n{line}\n".encode(errors="surrogateescape"))
    with pytest.raises(UserError, match=r"^tasks/\.env:3: ") as refusal:
        read_env(str(path))
    assert "hunter" not in str(refusal.value)
    assert folder.problems() == [str(refusal.value)]


@as_root
@pytest.mark.parametrize("culprit", ["db/x/a.sh", "db/x", "db", "."])
@pytest.mark.parametrize("expose", [lambda path: path.chmod(0o775), lambda path: os.chown(path, 65534, -1)])
def test_root_refuses_what_others_can_write(folder, culprit, expose):
    folder.write("db/x/a.sh", TASK)
    catalog = folder.catalog()
    assert not catalog.scan().entries["db/x/a.sh"].fatal
    expose(folder.path / culprit)
    entry = catalog.scan([str(folder.path / culprit)]).entries["db/x/a.sh"]
    assert entry.fatal
    assert f"because {os.path.normpath('tasks/' + culprit)} " in entry.problems[0].message


@as_root
def test_root_refuses_such_hooks_settings_crontabs_and_link_targets(folder):
    folder.write("../open/real.sh", TASK).parent.chmod(0o777)
    (folder.path / "link.sh").symlink_to("../open/real.sh")
    folder.write("my.crontab", "@daily true\n", 0o666)
    folder.write("scriptrunner.toml", '[tasks.a]\nscript = "../open/real.sh"\n')
    assert [entry.fatal for entry in folder.scan().entries.values()] == [True] * 3
    env = folder.write(".env", "A=1", 0o666)
    for call in (lambda: nearest_named(str(folder.path), str(folder.path), ".env"), lambda: read_env(str(env))):
        with pytest.raises(UserError, match="chmod go-w tasks/.env"):
            call()
    folder.write("scriptrunner.toml", "", 0o646)
    with pytest.raises(UserError, match="chmod go-w tasks/scriptrunner.toml"):
        folder.catalog()


@as_root
def test_a_sticky_folder_protects_the_files_of_root(folder):
    folder.path.chmod(0o1777)
    assert folder.spec(TASK).is_loop
