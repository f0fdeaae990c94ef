import os
import subprocess
import sys

from runner.store.folder import runner_directory

REPLACES_ITS_ENTRY = """
import sys
from runner.store.folder.runner_directory import Entry
old = Entry(sys.argv[1], "old")
input("listed\\n")
new = Entry(sys.argv[1], "new")
old.close()
input("replaced\\n")
new.close()
"""


def test_an_entry_that_is_replaced_while_the_directory_is_read_is_found(monkeypatch):
    """As a runner's is after a deploy. A command that missed it would run the tasks on a second state."""
    prefix, listdir = f"{runner_directory.FOLDER}/scriptrunner-test-{os.urandom(4).hex()}-", os.listdir
    command = [sys.executable, "-c", REPLACES_ITS_ENTRY, prefix]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:

        def list_and_replace(folder):
            names = listdir(folder)
            monkeypatch.undo()
            print(file=owner.stdin, flush=True)
            assert owner.stdout.readline() == "replaced\n"
            return names

        assert owner.stdout.readline() == "listed\n"
        monkeypatch.setattr(os, "listdir", list_and_replace)
        found = list(runner_directory.live_entries(prefix))
        owner.communicate("\n")
    assert found == [(os.geteuid(), "new")]
