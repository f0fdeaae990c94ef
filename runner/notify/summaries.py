"""Summarises alerts for services with a small size limit: the tasks, their errors and a link."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

Fields = dict[str, Any]  # An alert, as templates get it.

_MAX_NAMES = 200
_KINDS = ("failed", "broken", "overdue", "stuck", "recovered", "fixed", "test")  # Bad news first.


def shortened(text: str, length: int) -> str:
    """Three dots, since `…` would make an SMS use an alphabet that holds fewer characters."""
    return text if len(text) <= length else f"{text[: length - 3]}..."


class Summary:
    def __init__(self, alerts: Sequence[Fields], link: str) -> None:
        self._link = link
        self._tasks: dict[str, list[str]] = defaultdict(list)
        latest = {alert["task"]: alert["kind"] for alert in alerts}
        for task, kind in latest.items():
            self._tasks[kind].append(task)
        self._errors: dict[str, str] = {}  # Each different error, with the first task that had it.
        for alert in sorted(alerts, key=lambda alert: latest[alert["task"]] != alert["kind"]):
            if alert["reason"]:
                self._errors.setdefault(alert["reason"].partition("\n")[0], alert["task"])
        self._is_one_task = len(latest) == 1

    def versions(self) -> Iterator[str]:
        """From the fullest to the shortest. Further errors go first, then names, then the first error's end."""
        for errors in (10, 5, 3, 2):
            yield self.text(_MAX_NAMES, errors, 160)
        for names in self._name_counts():
            yield self.text(names, 1, 120)
        for length in (90, 60, 40, 20):
            yield self.text(1, 1, length, name_length=max(length, 30))

    def without_errors(self) -> Iterator[str]:
        return (self.text(names, 0, 0) for names in self._name_counts())

    def _name_counts(self) -> Iterator[int]:
        count = min(max(map(len, self._tasks.values())), _MAX_NAMES)
        while count:
            yield count
            count = count * 9 // 10

    def text(self, names: int, errors: int, error_length: int, name_length: int = 200) -> str:
        lines = []
        for kind in sorted(self._tasks, key=_KINDS.index):
            tasks = self._tasks[kind]
            more = f" and {len(tasks) - names:,} more" if len(tasks) > names else ""
            lines.append(f"{kind}: {', '.join(shortened(task, name_length) for task in tasks[:names])}{more}")
        for error, task in list(self._errors.items())[:errors]:
            prefix = "" if self._is_one_task else f"{shortened(task, name_length)}: "
            lines.append(prefix + shortened(error, error_length))
        return "\n".join(filter(None, [*lines, self._link]))
