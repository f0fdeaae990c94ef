import hashlib

from runner.model import hashes


def test_they_give_what_hashlib_gives():
    """Stored fingerprints and the names of state folders depend on that."""
    assert hashes.sha256(b"/srv/tasks").hexdigest() == hashlib.sha256(b"/srv/tasks").hexdigest()
    options = {"digest_size": 16, "salt": b"12"}
    assert hashes.blake2b(b"true", **options).hexdigest() == hashlib.blake2b(b"true", **options).hexdigest()
