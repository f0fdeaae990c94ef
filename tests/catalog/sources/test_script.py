import os

import pytest

from runner.catalog import validation
from runner.catalog.scan import walk

TASK = "# @task\n"


def test_what_is_no_task_is_listed_with_its_reason(folder):
    leftovers = ["a.sh~", "#a.sh#", "a.swp", "a.bak", "a.old", "a.orig", "a.save", "a.tmp", "a.dpkg-new", "a.rpmsave"]
    others = [".a.sh", "_a.sh", "a.disabled", "a_BACKUP_12.sh", "sedX1y2Z3"]
    for name in [*leftovers, *others, "node_modules/a.sh", "env/pyvenv.cfg", "env/a.sh", "_lib/a.sh", "sediments"]:
        folder.write(name, "#!/bin/sh\n# @task\n")
    folder.write("README.md", TASK)
    os.mkfifo(folder.path / "pipe.sh")
    (folder.path / "self.sh").symlink_to("self.sh")
    (folder.path / "loop").symlink_to(".")
    (folder.path / "up").symlink_to("..")
    listing = folder.scan()
    assert (list(listing.entries), listing.problems) == (["sediments"], ())
    rest = ["node_modules", "env", "_lib", "README.md", "pipe.sh", "self.sh", "loop", "up"]
    assert set(folder.ignored()) == {*leftovers, *others, *rest}
    assert folder.ignored()["env"] == "a virtual environment"


def test_a_huge_file_is_not_read_whole(folder):
    os.truncate(folder.write("dump.sql", "x"), 10 << 30)
    os.truncate(folder.write("big.sh", TASK + "exit\n" * 100), 10 << 30)
    assert list(folder.scan().entries) == ["big.sh"]


def test_a_name_is_never_a_resolved_symlink(folder, tmp_path):
    folder.write("../store/db/real.sh", TASK)
    (folder.path / "nightly").symlink_to(tmp_path / "store/db")
    (folder.path / "one.sh").symlink_to(tmp_path / "store/db/real.sh")
    entries = folder.scan().entries
    assert list(entries) == ["nightly/real.sh", "one.sh"]
    assert entries["one.sh"].spec.source.script == f"{folder.path}/one.sh"


def test_recursive_and_include(folder):
    for name in ["a.sh", "sub/b.sh", "../more/a.sh", "../more/c.sh"]:
        folder.write(name, TASK)
    folder.write("scriptrunner.toml", 'recursive = false\ninclude = ["../more", "../gone"]')
    assert {name: os.path.basename(entry.spec.source.root) for name, entry in folder.scan().entries.items()} == {
        "a.sh": "tasks",
        "c.sh": "more",
    }
    assert folder.problems() == [
        "gone: there is no such task folder; create it, or name another",
        "more/a.sh: the name a.sh is taken by tasks/a.sh; rename one of the two",
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"#!/bin/sh\r\n# @task\r\ntrue\r\n", "CRLF"), (b"# @task\rtrue\r", "CRLF"), (b"\xef\xbb\xbf# @task\n", "BOM")],
)
def test_a_shell_script_that_cannot_run_as_saved(folder, content, cause):
    entry = folder.entry(content)
    assert entry.fatal
    assert cause in entry.problems[0].message


def test_encodings(folder):
    assert folder.spec("# coding: latin-1\n# @task Café\n".encode("latin-1"), "a.py").title == "Café"
    assert folder.spec("# © 1999\n# @task x\n".encode("latin-1"), "b.sh").title == "x"
    folder.write("c.sh", "# @task Café\n".encode("latin-1"))
    folder.write("d.py", TASK.encode("utf-16"))
    folder.write("e\n.sh", TASK)
    assert folder.problems() == [
        "tasks/d.py: is binary or UTF-16; save it as UTF-8 text",
        "tasks/e\\n.sh: its name holds a control character, or is not UTF-8; rename it",
        "tasks/c.sh:1: @task: the value is not UTF-8 text; save the file as UTF-8",
    ]


def test_the_source(folder):
    text = '#!/usr/bin/env -S uv run\r\n# /// script\r\n# dependencies = ["x"]\r\n# ///\r\n# @task\r\n'
    source = folder.spec(text.encode(), "a.py").source
    status = os.stat(source.script)
    assert (source.shebang, source.inline_dependencies) == (("/usr/bin/env", "-S uv run"), 'dependencies = ["x"]\n')
    assert source.stamp == (status.st_ino, status.st_size, status.st_mtime_ns)
    assert folder.spec(text.encode(), "b.py").source.fingerprint == source.fingerprint
    assert folder.spec(text.encode() + b" ", "b.py").source.fingerprint != source.fingerprint


@pytest.mark.parametrize(
    ("code", "resident"),
    [
        ("import runner\nclass A(runner.Task): ...", True),
        ("from runner import Task as T\nclass A(T): ...", True),
        ("import runner as r\nclass A(dict, r.CursorTask[int]): ...", True),
        ("from runner import *\nclass A(Listener): ...", True),
        ("try:\n from runner import Task\nexcept ImportError:\n Task = object\nclass A(Task): ...", True),
        ("from _lib import Base\nclass A(Base): ...", True),
        ("import _lib.base\nclass A(_lib.base.Base): ...", True),
        ("from runner import Task\nclass A(Task):\n  def broken(", True),
        ("import runner\nfrom celery import Task\nclass A(Task): ...", False),
        ("from _lib.base import Plain, Base\nclass A(Plain): ...", False),
        ("from _ring import B\nclass A(B): ...", False),
        ("import runner\nTEXT = '''\nclass A(runner.Task): ...\n'''", False),
    ],
)
def test_class_tasks_are_known_without_running_them(folder, code, resident):
    folder.write("_lib/__init__.py", "from .base import Base\nraise SystemExit")
    folder.write("_lib/base.py", "from runner import Task\nclass Base(Task): ...\nclass Plain: ...")
    folder.write("_ring.py", "from _ring import B as C\nclass B(C): ...")
    assert folder.spec(TASK + code, "a.py").source.resident is resident


def test_a_class_follows_an_edit_of_its_base(folder):
    base = folder.write("_base.py", "class Base: ...")
    folder.write("a.py", TASK + "from _base import Base\nclass A(Base): ...")
    catalog = folder.catalog()
    assert not catalog.scan().entries["a.py"].spec.source.resident
    base.write_text("import runner\nclass Base(runner.Task): ...")
    assert catalog.scan([str(base)]).entries["a.py"].spec.source.resident


def test_a_class_without_task_tag_says_so(folder):
    folder.write("a.py", "from runner import Task\nclass A(Task): ...")
    assert "subclass of runner.Task" in folder.ignored()["a.py"]


def test_after_takes_short_names_and_titles(folder):
    folder.write("db/dump.sh", '# @task "Dump it"\n# @schedule daily\n')
    folder.write("db/pack.sh", "# @task\n# @after dump\n")
    folder.write("mail.sh", "# @task\n# @after db/pack, dump IT\n")
    entries = folder.scan().entries
    assert entries["db/pack.sh"].spec.after == ("db/dump.sh",)
    assert entries["mail.sh"].spec.after == ("db/pack.sh", "db/dump.sh")


def test_after_problems(folder):
    afters = {"a": "b", "b": "a", "c": "a", "d": "d", "e": "twin", "f": "twim.sh", "twin": "c"}
    for name, after in afters.items():
        folder.write(f"{name}.sh", f"# @task\n# @after {after}\n")
    folder.write("twin.py", TASK)
    assert folder.problems() == [
        "tasks/a.sh:2: @after makes a cycle of a.sh, b.sh; remove one of its links",
        "tasks/b.sh:2: @after makes a cycle of a.sh, b.sh; remove one of its links",
        "tasks/d.sh:2: @after makes a cycle of d.sh; remove one of its links",
        'tasks/e.sh:2: @after "twin" fits twin.py, twin.sh; give the full name',
        'tasks/f.sh:2: @after "twim.sh" names no task; did you mean twin.sh?',
    ]


def test_limits(folder, monkeypatch):
    folder.write("long.sh", "# licence\n" * 7000 + TASK)
    folder.write("d/" * 33 + "a.sh", TASK)
    deep, long, _ = folder.problems()
    assert "limit of 32 folders" in deep
    assert "limit of 64 KB" in long
    monkeypatch.setattr(validation, "MAX_TASKS", 0)
    assert "the limit is 0" in folder.problems()[0]
    monkeypatch.setattr(walk, "MAX_FILES", 1)
    assert "limit of 1 files" in folder.problems()[0]
