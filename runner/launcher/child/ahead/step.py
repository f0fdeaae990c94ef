"""One step of a plan: an import of an installed module that the task's own code asked for."""

from __future__ import annotations

from _blake2 import blake2b

from ..channel import Fields

NO_CODE = "-"


class NotAhead(Exception):
    """An import cannot be a step. The text says why, and follows the module's name and a colon."""


class Mode:
    FIRST = "first"  # No code of the task's comes before it, so the module is simply there.
    CERTAIN = "certain"  # The code before it does the same in each run. The module is hidden until it is asked for.
    LIKELY = "likely"  # The same, but that code may differ. The module can be dropped, and imported afresh.


class Sharing:
    SHARED = "shared"  # A forkserver can make it for many runs.
    PRIVATE = "private"  # Each run's process makes it while it waits.
    DATED = "dated"  # Private, and it reads the clock, so it holds only until the date changes.


class Step(Fields):
    module: str
    mode: str
    sharing: str
    effects: str  # A digest of the settings that the import changed, and of where it found its packages.
    inputs: str  # A digest of the files that it read, other than installed ones.
    own_changes: str  # A digest of what the task's code changed since the step before, or NO_CODE if none ran.
    cpu_ms: int
    memory_kb: int

    @classmethod
    def parse(cls, text: str) -> Step:
        """Raises ValueError."""
        module, mode, sharing, effects, inputs, own_changes, cpu_ms, memory_kb = text.split(" ")
        costs = {"cpu_ms": max(int(cpu_ms), 0), "memory_kb": max(int(memory_kb), 0)}
        return cls(
            module=module, mode=mode, sharing=sharing, effects=effects, inputs=inputs, own_changes=own_changes, **costs
        )

    def __str__(self) -> str:
        words = self.module, self.mode, self.sharing, self.effects, self.inputs, self.own_changes
        return f"{' '.join(words)} {self.cpu_ms} {self.memory_kb}"


def digest(value: object) -> str:
    return blake2b(ascii(value).encode(), digest_size=10).hexdigest()
