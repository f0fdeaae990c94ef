"""A PostgreSQL connection stays usable, and stores no half of a transaction, whatever interrupts it."""

import pytest

from runner.model.errors import StoreUnavailable
from runner.store.backends.pipeline import Pipeline


@pytest.fixture
def db(new_state):
    return new_state("postgres").db


@pytest.mark.parametrize("text", ["a\0b", "\udc80"], ids=["NUL", "lone surrogate"])
def test_text_that_cannot_be_sent_undoes_the_statements_before_it(db, text):
    with pytest.raises((StoreUnavailable, UnicodeError)), db.transaction():
        db.set_counter("tasks", 99)
        db.run("UPDATE hosts SET name = ?", (text,))
    assert db.counter("tasks") == 1


def test_ctrl_c_during_a_rollback(db, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), db.write():
        db.take_ids("tasks", 5)
        assert db.counter("tasks") == 6
        patch.setattr(Pipeline, "send", interrupt)
        raise ValueError
    assert db.counter("tasks") == 1
