"""Names the line that a job waits in, which is stored as its `waits_for`. Posted jobs and events have lanes instead.

Only the first job of a line is looked at again. So jobs may share one only if none can start before the first can.
"""

from runner.engine.dispatcher.limits import THIS_HOST, Pool
from runner.model.block_reason import Block, BlockReason
from runner.model.job import Job, Kind
from runner.store.queue.ready import WAITS_FOR_TASK

_LOOPS = "loops"  # They wait apart, since all other jobs go before them.

LINES_FOR_ROOM = {f"{group}/{THIS_HOST}" for group in ("", _LOOPS)}  # Many of their jobs may be able to start at once.


def line_for(job: Job, block: Block, pool: Pool) -> str:
    if job.kind == Kind.LOOP:
        group = f"worker {job.worker}" if pool.kind is BlockReason.WORKERS else _LOOPS
    else:
        group = "overlap" if block.reason is BlockReason.OVERLAP else ""  # A free worker is not enough for these.
    return f"{group}/{pool}"


def line_of_stalled(task: int) -> str:
    """For the jobs of a task that can start nothing."""
    return f"{WAITS_FOR_TASK}{task}"


def is_for_a_place(line: str) -> bool:
    return bool(line) and not line.startswith(WAITS_FOR_TASK)


def pool_of(line: str) -> str:
    return line.partition("/")[2]
