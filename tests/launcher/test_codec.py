"""The encoding of version 1, which release 0.1.0 speaks. An engine adopts that release's launchers."""

import marshal

from runner.launcher import codec
from runner.launcher.protocol import Ended, Output, Reported, Returned, Started


def decoded(data):
    assert int.from_bytes(data[:4], "little") == len(data) - 4
    return marshal.loads(data[4:])


def test_requests_to_an_adopted_launcher():
    requests = [codec.Stop(1, "why"), codec.Expect([1, 2]), codec.Acknowledge(9), codec.Close()]
    assert codec.VERSION == "1"
    assert decoded(codec.encode_requests(requests)) == [(3, 1, "why"), (5, [1, 2]), (6, 9), (7,)]


def test_events_and_journal_records():
    events = {
        (0, 1, 10, False): Started(run=1, at=10),
        (1, 1, 0, 2, b"x"): Output(run=1, offset=0, stream=2, data=b"x"),
        (2, 1, 0.5, "c"): Reported(run=1, progress=0.5, cursor="c"),
        (3, 1, "failed", 10, 20, 3, None, "m", "t", False, "7", None, None, ""): Ended(
            run=1, status="failed", started_at=10, ended_at=20, exit_code=3, message="m", stderr_tail="t", result="7"
        ),
        (4, 2, "full"): Returned(run=2, reason="full"),
    }
    assert decoded(codec.encode_events(7, events.values())) == (7, list(events))
    assert list(map(repr, codec.decode_record(7, list(events)).events)) == list(map(repr, events.values()))
    assert codec.decode_record(7, [(3, 1, "failed", 10, 20, 3, None, "m", "t", False)]).events[0].result is None
    assert codec.decode_record(7, [(0, 1, 10)]).events == [Started(run=1, at=10)]
    note = codec.StartNote(run=1, at=10, pid=99, seen=1.5, report_path="/r")
    assert decoded(codec.encode_notes([note])) == (0, [(1, 10, 99, 1.5, "/r", ())])
    assert codec.decode_record(0, [(1, 10, 99, 1.5, "/r")]) == [note]
    assert decoded(codec.encode_acknowledged(7)) == (-1, 7)
