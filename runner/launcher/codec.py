"""The messages on the engine's socket and in the journal, and their encoding.

A message is encoded as a plain tuple: the number of its type, then its fields. An engine adopts launchers of earlier
releases, so those numbers and the order of fields may change only with VERSION. Program is exempt: an engine sends it
only to a launcher that it started itself.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Union

from runner.launcher.protocol import Account, Ended, Event, Hooks, Output, Program, Reported, Returned, Started
from runner.launcher.wire import frame

VERSION = "1"  # Of these messages and of a launcher's files. An engine leaves a launcher of another version alone.


class Launch(NamedTuple):
    """A protocol.Start that names its task. The Program was sent earlier, as a request of its own."""

    run: int
    task: str
    worker: int
    variables: dict[str, str]
    payload: str | None
    not_before: int
    follows: int


class Prepare(NamedTuple):
    tasks: list[str]
    at: int


class Stop(NamedTuple):
    run: int
    reason: str


class Retire(NamedTuple):
    task: str


class Expect(NamedTuple):
    runs: list[int]


class Acknowledge(NamedTuple):
    """The engine has committed every EventFrame up to this number."""

    number: int


class Close(NamedTuple):
    """The engine is leaving in good order, so every run that it has claimed has reached the launcher."""


class EventFrame(NamedTuple):
    number: int  # Counts from 1.
    events: list[Event]


class StartNote(NamedTuple):
    """Says in the journal that a run may have started."""

    run: int
    at: int
    pid: int  # 0 until it is known.
    seen: float  # When the pid was noted. A process with that pid that was born later is not the run's.
    report_path: str


Request = Union[Program, Launch, Prepare, Stop, Retire, Expect, Acknowledge, Close]
JournalRecord = Union[EventFrame, list[StartNote], Acknowledge]

_REQUESTS = (Program, Launch, Prepare, Stop, Retire, Expect, Acknowledge, Close)
_EVENTS = (Started, Output, Reported, Ended, Returned)
_NUMBERS: dict[type, int] = {kind: number for kinds in (_REQUESTS, _EVENTS) for number, kind in enumerate(kinds)}
_NOTES, _ACKNOWLEDGED = 0, -1  # In the journal, these stand where an EventFrame has its number.


def encode_requests(requests: Iterable[Request]) -> bytes:
    return frame([(_NUMBERS[type(r)], *(_program_fields(r) if isinstance(r, Program) else r)) for r in requests])


def _program_fields(program: Program) -> Iterable[Any]:
    """marshal takes no named tuples."""
    return (tuple(field) if isinstance(field, tuple) else field for field in program)


def decode_request(encoded: tuple[Any, ...]) -> Request:
    request = _REQUESTS[encoded[0]](*encoded[1:])
    if isinstance(request, Program):
        return request._replace(hooks=Hooks(*request.hooks), account=request.account and Account(*request.account))
    return request


def encode_events(number: int, events: Iterable[Event]) -> bytes:
    return frame((number, [(_NUMBERS[type(event)], *event) for event in events]))


def decode_events(number: int, encoded: list[tuple[Any, ...]]) -> EventFrame:
    return EventFrame(number, [_EVENTS[event[0]](*event[1:]) for event in encoded])


def encode_notes(notes: Iterable[StartNote]) -> bytes:
    return frame((_NOTES, list(map(tuple, notes))))


def encode_acknowledged(number: int) -> bytes:
    return frame((_ACKNOWLEDGED, number))


def decode_record(number: int, content: Any) -> JournalRecord:
    if number == _NOTES:
        return [StartNote(*note) for note in content]
    return Acknowledge(content) if number == _ACKNOWLEDGED else decode_events(number, content)
