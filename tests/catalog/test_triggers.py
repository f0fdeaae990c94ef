"""A task is a loop only if the spec builder says so."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from runner.catalog.header.tags import TRIGGER_FIELDS, Tag
from runner.model.task import Origin, Source, TaskSpec
from runner.model.trigger import Trigger
from runner.store.codec import decode_spec, encode_spec

BARE = TaskSpec("a", Source(Origin.SCRIPT, "/", "/a"))


@pytest.mark.parametrize(
    ("name", "text", "triggers"),
    [
        ("a.sh", "# @task\n# @timeout 5m\n# @from 2030-01-01\n", ["loop"]),
        ("a.sh", "# @task\n# @schedule manual\n", ["schedule"]),
        ("a.sh", "# @task\n# @after b.sh\n", ["after"]),
        ("a.sh", "# @task\n# @queue\n", ["queue"]),
        ("a.sh", "# @listener\n", ["listener"]),
        ("a.sh", "# @task\n# @queue mail\n# @after b.sh\n# @every 5m\n", ["schedule", "after", "queue"]),
        ("cron.daily/a", "#!/bin/sh\n", ["schedule"]),
        ("cron.daily/a", "#!/bin/sh\n# @after b.sh\n", ["after"]),
        ("crontab", "@daily job\n", ["schedule"]),
    ],
)
def test_triggers_follow_the_tags_and_are_the_same_without_the_stored_key(folder, name, text, triggers):
    folder.write("b.sh", "# @task\n")
    folder.write(name, text, 0o755)
    [spec] = [entry.spec for name, entry in folder.scan().entries.items() if name != "b.sh"]
    stored = json.loads(encode_spec(spec))
    assert (stored.pop("triggers"), spec.is_loop) == (triggers, triggers == ["loop"])
    assert decode_spec(encode_spec(spec)) == decode_spec(json.dumps(stored)) == spec


def test_the_specs_that_the_first_release_stored():
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript((Path(__file__).parents[1] / "store/format-1.sql").read_text())
        found = {name: decode_spec(text).triggers for name, text in db.execute("SELECT name, spec FROM specs")}
    assert found == {"backup.sh": (Trigger.SCHEDULE,), "mail.sh": (Trigger.QUEUE,)}


def test_a_spec_with_no_trigger_or_a_newer_hosts_is_no_loop():
    newer = json.dumps(json.loads(encode_spec(BARE)) | {"triggers": ["from-the-future"]})
    assert [spec.is_loop for spec in (BARE, decode_spec(encode_spec(BARE)), decode_spec(newer))] == [False] * 3


def test_each_tag_states_its_trigger_and_each_trigger_has_a_tag():
    assert "trigger" in set(Tag._fields) - set(Tag._field_defaults)
    assert set(TRIGGER_FIELDS.values()) == set(Trigger) - {Trigger.LOOP}
