"""What starts a task's runs. A task may have several triggers, and one with none never starts by itself.

To add a trigger:

1. Add a member to `Trigger`, and a field for its settings to `TaskSpec` in model/task.py.
2. Add its tag to `TAGS` in catalog/header/tags.py, naming the member. A task with that tag is then not a loop.
3. Add its jobs with `store.jobs.add`, under a new `Kind` from model/job.py. engine/scheduler/ does that for times, and
   engine/pipelines/ when a job ends. Anything outside the engine stores the job and calls `State.wake`, as
   operations/posting/enqueue.py does; runtime/watch.py starts the threads that stay up.
4. If @overlap applies to those jobs, and a pause drops them, add the kind to `admission.obeys_overlap`.
5. Describe it in operations/task_state/status.py and catalog/describe.py, and add its tag to docs/tasks.md.
"""

from enum import StrEnum


class Trigger(StrEnum):
    SCHEDULE = "schedule"  # `@schedule manual` too, which never comes due.
    AFTER = "after"  # @needs, @afterFailure and @finally too.
    QUEUE = "queue"
    FILE = "file"
    WEBHOOK = "webhook"
    LISTENER = "listener"
    INPUTS = "inputs"  # Whoever has values for it starts it.
    LOOP = "loop"  # What the spec builder gives a task whose tags are all options.
