"""What starts a task's runs. A task may have several triggers, and one with none never starts by itself.

To add a trigger:

1. Add a member to `Trigger`, and a field for its settings to `TaskSpec` in model/task.py.
2. Add its tag to `TAGS` in catalog/header/tags.py, naming the member. A task with that tag is then not a loop.
3. Make the engine add its jobs, with a `Kind` from model/job.py. Schedules and loops do that in engine/scheduler/,
   and @after and listeners in engine/completion/.
4. Describe it in operations/status.py and operations/why.py, and add its tag to docs/tasks.md.
"""

from enum import StrEnum


class Trigger(StrEnum):
    SCHEDULE = "schedule"  # `@schedule manual` too, which never comes due.
    AFTER = "after"
    QUEUE = "queue"
    LISTENER = "listener"
    LOOP = "loop"  # What the spec builder gives a task whose tags are all options.
