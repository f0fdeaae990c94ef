import os
import sys
import time

import psutil
import pytest

from runner.catalog.catalog import Catalog
from runner.catalog.scan import two_cores
from runner.catalog.scan.two_cores import map_on_two_cores

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="it forks only on Linux"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork"),
]


@pytest.fixture(autouse=True)
def always(monkeypatch):
    monkeypatch.setattr(two_cores, "MIN_ITEMS", 1)
    monkeypatch.setattr(two_cores, "MIN_PATIENCE_S", 30)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    before = psutil.Process().children()
    yield
    assert set(psutil.Process().children()) <= set(before)


@pytest.mark.parametrize("count", [1, 4, 5])
def test_a_child_does_every_second_item_and_the_order_is_kept(count):
    parent = os.getpid()
    found = map_on_two_cores(lambda item: (item, os.getpid() != parent), range(count))
    assert found == [(item, bool(item % 2)) for item in range(count)]


@pytest.mark.parametrize("mishap", [lambda: os._exit(1), lambda: 1 / 0, lambda: time.sleep(600)])
def test_the_parent_does_the_share_of_a_child_that_fails_or_hangs(mishap, monkeypatch):
    monkeypatch.setattr(two_cores, "MIN_PATIENCE_S", 0.05)
    parent = os.getpid()
    assert map_on_two_cores(lambda item: item if os.getpid() == parent else mishap(), range(4)) == [0, 1, 2, 3]


def test_an_error_in_the_childs_share_is_raised():
    with pytest.raises(ZeroDivisionError):
        map_on_two_cores(lambda item: 1 / item, [1, 0])


def test_the_listing_is_the_same_and_follows_a_change_of_the_defaults(folder):
    files = {
        "a.sh": "# @task\n# @schedule daily\n# @input day:date=2030-01-01\n",
        "b.py": "# @task\n# @after a\n",
        "broken.sh": "# @task\n# @shedule daily\n",
        "crontab": "0 3 * * * true\n",
        "notes.txt": "nothing",
        "sub/c.sh": "# @task\n# @rate 5/m\n",
    }
    for name, text in files.items():
        folder.write(name, text)
    for shift in (None, "0.txt"):  # One more file gives the child the other half.
        shift and folder.write(shift, "nothing")
        catalog = Catalog({"tasks": str(folder.path)}, may_fork=True)
        assert catalog.scan() == folder.scan()
    folder.write("scriptrunner.toml", '[defaults]\ntimeout = "7s"\n')
    assert {entry.spec.timeout for entry in catalog.scan().entries.values()} == {7000}
