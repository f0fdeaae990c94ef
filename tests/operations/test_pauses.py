"""Pauses in any order, on a real store whose clock the test moves."""

import os
import random
from contextlib import closing

import pytest

from runner.model.audit import Action
from runner.model.errors import WrongUse
from runner.operations.actions import pauses
from runner.operations.project import Project
from runner.operations.team import audit
from runner.store import retention, tasks
from runner.store.team.audit import KEPT_PER_ACTION
from tests.notify.fake_host import FakeHost

HOUR_MS = 3_600_000


class Team(FakeHost):
    def project(self, who="alice"):
        return Project(self.settings, self.state, {}, who)

    def hold(self, *names, group=None, who="alice", **options):
        return pauses.pause(self.project(who), pauses.target(self.project(), names, group), **options).message

    def resume(self, *names, group=None, force=False):
        return pauses.resume(self.project(), pauses.target(self.project(), names, group), force).message

    def paused(self):
        return {stats.name for stats in tasks.stats_by_id(self.db).values() if stats.paused}


@pytest.fixture(params=["sqlite", "postgres"])
def team(request, tmp_path):
    url = request.getfixturevalue("postgres").url if request.param == "postgres" else ""
    with closing(Team(tmp_path, url, os.urandom(4).hex())) as made:
        for name, group in {"a": "db", "b": "db/old", "c": "DB", "d": "dbx", "e": ""}.items():
            made.task(name, group=group)
        yield made


def test_a_group_is_exactly_that_group_now_and_later(team):
    assert team.hold(group="db") == "paused a, b"
    with pytest.raises(WrongUse, match="could be the group DB or db"):
        team.hold(group="Db")
    team.task("e", group="db")
    team.task("a", group="elsewhere")
    assert team.paused() == {"b", "e"}
    team.hold()
    assert team.resume(group="db").startswith("lifted the pause of group db; b, e stay paused with all tasks by alice")
    assert team.resume(group="db").startswith("resumed b, e; the pause of all tasks goes on")
    team.hold()
    assert team.paused() == set("abcde")


def test_nobody_cuts_a_colleagues_pause_short(team):
    team.hold("a", "b", reason="disks")
    assert team.hold("a", who="bob", duration=HOUR_MS).endswith("another pause holds a for longer")
    team.hold("b", duration=HOUR_MS)
    team.skip(HOUR_MS)
    assert team.paused() == {"a"}
    assert team.resume() == "nothing was resumed; a stays paused by alice: disks"
    assert team.resume(force=True) == "resumed a"


def test_start_paused_outlasts_a_timed_pause_and_is_lifted_by_any_resume(team):
    team.configure(start_paused=True)
    team.task("new", group="db")
    team.hold(duration=HOUR_MS)
    team.skip(HOUR_MS)
    assert team.paused() == {"new"}
    assert team.resume(group="db") == "resumed new"


def test_a_window_of_any_kind_leaves_the_other_pauses_as_they_were(team):
    chance = random.Random(7)
    for _ in range(15):
        window = chance.choice([None, "db", "db/old"])
        for group in chance.sample([group for group in ("db", "db/old", "DB", "dbx") if group != window], 1):
            team.hold(group=group, who="bob")
        team.hold(*chance.sample("abcde", 2), who="bob")
        before = team.paused()
        team.hold(group=window, duration=HOUR_MS)
        assert team.paused() >= before | {"b"}
        team.resume(group=window) if chance.random() < 0.5 else team.skip(HOUR_MS)
        assert team.paused() == before
        team.resume(force=True)
        assert team.paused() == set()


def test_a_flood_of_one_action_pushes_no_other_out_of_the_log(team):
    team.hold("a")
    task = tasks.id_named(team.db, "a")
    with team.db.transaction():
        for job in range(KEPT_PER_ACTION + 5):
            audit.record(team.project(), Action.RUN, {task: f"job {job}"})
    list(retention.prune(team.db, team.settings, team.state.now()))
    kept = audit.entries(team.project(), task, 10**6)
    assert [(entry.action, entry.detail) for entry in kept[KEPT_PER_ACTION - 1 :]] == [
        ("run", "job 5"),
        ("pause", ""),
        ("add", ""),
    ]
