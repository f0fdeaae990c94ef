"""The messages on the engine's socket and in the journal, and their encoding.

A message is encoded as a plain tuple: the number of its type, then its fields. An engine adopts launchers of earlier
releases, so extend the protocol and leave VERSION alone: add a kind at the end of its list, or a field with a default
at the end of an event. Program, Launch, Prepare and Retire may change freely, since an engine sends them only to a
launcher that it started itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple, Union

from runner.launcher.protocol import (
    Account,
    Ended,
    Hooks,
    LauncherEvent,
    Output,
    Program,
    Reported,
    Returned,
    Start,
    Started,
)
from runner.launcher.wire import frame

VERSION = "1"  # Of these messages and of a launcher's files. The outcomes of another version's runs are lost.


class Launch(NamedTuple):
    starts: list[Start]  # All of one Program.


class Prepare(NamedTuple):
    tasks: list[str]
    at: int | None


class Stop(NamedTuple):
    run: int
    reason: str


class Retire(NamedTuple):
    task: str
    with_interpreter: bool


class Expect(NamedTuple):
    runs: list[int]


class Acknowledge(NamedTuple):
    """The engine has committed every EventFrame up to this number."""

    number: int


class Close(NamedTuple):
    """The engine is leaving in good order, so every run that it has claimed has reached the launcher."""


class Recall(NamedTuple):
    task: str


class SetDeadlines(NamedTuple):
    deadlines: dict[int, float]


class EventFrame(NamedTuple):
    number: int  # Counts from 1.
    events: list[LauncherEvent]


class StartNote(NamedTuple):
    """Says in the journal that a run may have started."""

    run: int
    at: int
    pid: int  # 0 until it is known.
    seen: float  # When the pid was noted. A process with that pid that was born later is not the run's.
    report_path: str
    handed_out: Sequence[int] = ()  # The runs that may have started after it. The handout's log says which did.


Request = Union[Program, Launch, Prepare, Stop, Retire, Expect, Acknowledge, Close, Recall, SetDeadlines]
JournalRecord = Union[EventFrame, list[StartNote], Acknowledge]

_REQUESTS = (Program, Launch, Prepare, Stop, Retire, Expect, Acknowledge, Close, Recall, SetDeadlines)
_EVENTS = (Started, Output, Reported, Ended, Returned)
_NUMBERS: dict[type, int] = {kind: number for kinds in (_REQUESTS, _EVENTS) for number, kind in enumerate(kinds)}
_NOTES, _ACKNOWLEDGED = 0, -1  # In the journal, these stand where an EventFrame has its number.
REQUEST_KINDS = len(_REQUESTS)  # A launcher's `about` file says how many of them it knows,
BASIC_REQUEST_KINDS = 8  # unless it knows only these.


def is_known(request: Request, kinds: int) -> bool:
    return _NUMBERS[type(request)] < kinds


def encode_requests(requests: Iterable[Request]) -> bytes:
    return frame([(_NUMBERS[type(request)], *_fields(request)) for request in requests])


def _fields(request: Request) -> Iterable[Any]:
    if isinstance(request, Launch):  # A column for each field. The Program was sent earlier, so it is only named.
        runs, programs, *others = zip(*request.starts)
        return (runs, programs[0].task, *others)
    return (tuple(field) if isinstance(field, tuple) else field for field in request)  # marshal takes no named tuples.


def decode_request(encoded: tuple[Any, ...], programs: Mapping[str, Program]) -> Request:
    kind = _REQUESTS[encoded[0]]
    if kind is Launch:
        return Launch(list(map(Start._make, zip(encoded[1], repeat(programs[encoded[2]]), *encoded[3:]))))
    request = kind(*encoded[1:])
    if isinstance(request, Program):
        return request._replace(hooks=Hooks(*request.hooks), account=request.account and Account(*request.account))
    return request


def encode_events(number: int, events: Iterable[LauncherEvent]) -> bytes:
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
