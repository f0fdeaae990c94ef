"""Where the marks of the plots and the timeline go. Positions are percentages, so a chart fits any width."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from runner.model.run import FAILURES, Status
from runner.model.task import Timing
from runner.model.text import size
from runner.operations.project import Project
from runner.operations.task_state.status import TaskView
from runner.schedule.durations import span
from runner.schedule.timeline import next_time
from runner.store.records import history, runs
from runner.store.records.history import Mark, Stretch

DAY = 86_400_000
_STEP_MS = 600_000  # Runs closer together than this are one bar.
_MAX_TIMELINE_RUNS = 100_000  # Shared evenly between the tasks on a page.
_TRACKS = dict.fromkeys(FAILURES, 0) | dict.fromkeys((Status.SUCCEEDED, Status.RUNNING), 1)  # The rest go below.
_LANE_TOP, _LANE_HEIGHT, _TRACK_GAP = 6, 18, 3  # Pixels.
_AXIS_TOPS_MS = [size * unit for unit in (1, 10, 100) for size in (2, 4, 6, 10)] + [
    *(size * unit for unit in (1000, 60_000) for size in (2, 4, 6, 10, 20, 30, 40, 60)),
    *(hours * 3_600_000 for hours in (2, 4, 6, 12, 24, 48)),
]
_AXIS_TOPS_BYTES = [size * 10**power for power in range(6, 12) for size in (2, 4, 6, 10)]


class Bar(NamedTuple):
    mark: Mark
    value: int
    height: float


class Plot(NamedTuple):
    bars: list[Bar]
    top: int
    median: int | None  # Of the successes.
    show: Callable[[int], str]  # A value with its unit.


def _took(mark: Mark, now: int) -> int:
    return 0 if mark.started_at is None else max((mark.ended_at or now) - mark.started_at, 0)


def _plot(values: Iterable[tuple[Mark, int | None]], axis_tops: Sequence[int], show: Callable[[int], str]) -> Plot:
    known = [(mark, value) for mark, value in values if value is not None]
    highest = max((value for _, value in known), default=0)
    top = next((top for top in axis_tops if top >= highest), highest)
    good = [value for mark, value in known if mark.status == Status.SUCCEEDED]
    bars = [Bar(mark, value, max(100 * value / top, 2)) for mark, value in known]
    return Plot(bars, top, median_low(good) if good else None, show)


def plots(marks: Iterable[Mark], now: int) -> dict[str, Plot]:
    """One for each order of the list of runs."""
    started = [mark for mark in marks if mark.started_at is not None]
    return {
        "duration": _plot([(mark, _took(mark, now)) for mark in started], _AXIS_TOPS_MS, span),
        "memory": _plot([(mark, mark.max_rss) for mark in started], _AXIS_TOPS_BYTES, size),
        "cpu": _plot([(mark, mark.cpu_ms) for mark in started], _AXIS_TOPS_MS, span),
    }


def strip(marks: Sequence[Mark], now: int) -> list[Bar]:
    """The overview's small chart of recent runs. Heights go from 0 to 4."""
    took = [_took(mark, now) for mark in marks]
    longest = max([1, *took])
    return [Bar(mark, duration, round(4 * duration / longest)) for mark, duration in zip(marks, took, strict=True)]


class PlacedBar(NamedTuple):
    bar: Stretch
    y: float
    height: float
    reason: str | None  # That of its last run.


class Timeline:
    """The past day and the coming one. Besides runs' statuses, a bar may be `due`, `looping` or `unread`."""

    def __init__(self, project: Project, views: Sequence[TaskView], now: int) -> None:
        self._db = project.state.db
        self._now, self._most = now, _MAX_TIMELINE_RUNS // max(len(views), 1)
        self._past = history.stretches(self._db, [view.task.id for view in views], now - DAY, _STEP_MS, self._most)

    def x(self, moment: int) -> float:
        return round(min(max(50 + 50 * (moment - self._now) / DAY, 0), 100), 2)

    def hours(self, zone: tzinfo) -> Iterator[tuple[float, datetime]]:
        """The position of each 00:00, 06:00, 12:00 and 18:00 in the zone."""
        return ((x, when) for x, when in self._quarters(zone) if when.hour % 6 == when.minute == when.fold == 0)

    def clock_changes(self, zone: tzinfo) -> Iterator[tuple[float, datetime, datetime]]:
        """The position of each, with that moment as the clock would have shown it, and as it does."""
        for (_, earlier), (x, when) in pairwise(self._quarters(zone)):
            if (offset := earlier.utcoffset() or timedelta()) != when.utcoffset():
                yield x, when.astimezone(timezone(offset)), when

    def _quarters(self, zone: tzinfo) -> Iterator[tuple[float, datetime]]:
        quarter = 900_000
        for moment in range((self._now - DAY) // quarter * quarter + quarter, self._now + DAY, quarter):
            yield self.x(moment), datetime.fromtimestamp(moment // 1000, zone)

    def placed(self, view: TaskView) -> list[PlacedBar]:
        """Failures, successes and skips each get a track of the task's lane, so that none covers another."""
        bars = self.bars(view)
        tracks = sorted({_track(bar) for bar in bars if bar.last_run})
        explained = [bar.last_run for bar in bars if bar.last_run and bar.status != Status.SUCCEEDED]
        reasons = {run.id: run.reason for run in runs.by_ids(self._db, explained)} if explained else {}

        def place(bar: Stretch) -> PlacedBar:
            index, count = (tracks.index(_track(bar)), len(tracks)) if bar.last_run else (0, 1)
            step = (_LANE_HEIGHT + _TRACK_GAP) / count
            return PlacedBar(bar, _LANE_TOP + index * step, step - _TRACK_GAP, reasons.get(bar.last_run))

        return list(map(place, bars))

    def bars(self, view: TaskView) -> list[Stretch]:
        """In the order of drawing."""
        now, past = self._now, self._past.get(view.task.id, [])
        bars = [bar for bar in _joined(past) if bar.end >= now - DAY]
        if past and sum(bar.runs for bar in past) >= self._most and past[0].start > now - DAY:
            bars.insert(0, Stretch("unread", max(now - DAY, view.stats.first_seen), past[0].start, self._most, 0))
        bars += [Stretch(run.status, run.started_at or now, now, 1, run.id) for run in view.running]
        bars.sort(key=lambda bar: (bar.status in FAILURES, bar.status == Status.RUNNING))
        return self._coming(view) + bars

    def _coming(self, view: TaskView) -> list[Stretch]:
        now, spec = self._now, view.task.spec
        if spec.is_loop and (view.next_at or (view.running and not view.stats.paused and spec.enabled)):
            start, end = max(view.next_at or now, now), min(spec.timing.last or now + DAY, now + DAY)
            return [Stretch("looping", start, end, 1, 0)] if start < end else []
        if view.next_at is None or view.next_at > now + DAY:
            return []
        first = max(view.next_at, now)
        times = [first, *(time for time in _due(spec.timing, now // _STEP_MS) if first + 1000 < time <= now + DAY)]
        return _joined(Stretch("due", time, time, 1, 0) for time in times)


def _track(bar: Stretch) -> int:
    return _TRACKS.get(Status(bar.status), 2)


@lru_cache(maxsize=512)
def _due(timing: Timing, step: int) -> tuple[int, ...]:
    """The first due time within each step, for a day from this step on."""
    times, after = [], step * _STEP_MS
    while (time := next_time(timing, after - 1)) is not None and time <= (step + 1) * _STEP_MS + DAY:
        times.append(time)
        after = time - time % _STEP_MS + _STEP_MS
    return tuple(times)


def _joined(stretches: Iterable[Stretch]) -> list[Stretch]:
    by_status: dict[str, list[Stretch]] = {}
    for new in stretches:
        bars = by_status.setdefault(new.status, [])
        if bars and new.start - bars[-1].end <= _STEP_MS * 1.05:
            old = bars[-1]
            bars[-1] = new._replace(
                start=old.start,
                end=max(old.end, new.end),
                runs=old.runs + new.runs,
                times=old.times + new.times,
                is_uncounted=old.is_uncounted or new.is_uncounted,
            )
        else:
            bars.append(new)
    return [bar for bars in by_status.values() for bar in bars]
