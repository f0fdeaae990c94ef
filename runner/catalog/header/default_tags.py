"""Which tags may stand in [defaults], and which tasks take each."""

from collections.abc import Collection

from runner.catalog.header.tags import LOOP_FIELDS, Tag
from runner.model.task import TaskSpec
from runner.schedule.expressions import MANUAL, REBOOT

ADDING_FIELDS = ("env", "secrets")  # A task's own values join these defaults. They replace any other.

_ONE_TASK = "it describes one task"
_REFUSED = {
    "title": _ONE_TASK,
    "description": _ONE_TASK,
    "args": "each script takes its own arguments",
    "interpreter": "scripts in all languages would get it (the `python` setting chooses the Python)",
    "ping": "with one address for all, a task's success would hide another's failure",
    "allow": "it chooses the events of one listener",
    "deny": "it chooses the events of one listener",
}
_NOT_FOR_LISTENERS = ("workers", "retries", "retry_delay", "lock", "rate", "priority", "exceptions", "host")


def why_no_default(tag: Tag) -> str:
    """Empty if it can be one."""
    return "it decides when one task starts" if tag.trigger else _REFUSED.get(tag.field, "")


def takes_default(spec: TaskSpec, field: str, own: Collection[str]) -> bool:
    """`spec` is the task without any default, and `own` has the fields that it sets itself."""
    if field in own and field not in ADDING_FIELDS:
        return False
    if field in LOOP_FIELDS:
        return spec.is_loop
    if field == "overlap":  # On a step it would drop triggers, which only the step's own tag may do.
        return bool(spec.timing.schedules) and not spec.upstream
    if field == "expect_every":  # A task that waits to be asked is not overdue.
        return spec.is_loop or bool(set(spec.timing.schedules) - {MANUAL, REBOOT})
    if field in ("warm", "preload"):
        return spec.source.is_python
    return not (spec.listener and field in _NOT_FOR_LISTENERS)


def item_name(item: str | tuple[str, str]) -> str:
    """The variable that one value of the ADDING_FIELDS is about."""
    return item if isinstance(item, str) else item[0]
