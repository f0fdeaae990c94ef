"""An input: a value that a task declares with @input, and that each of its jobs gives as a key of its payload."""

from typing import NamedTuple


class Input(NamedTuple):
    name: str
    type: str = "text"  # text, int, number, bool, date or choice.
    default: str | None = None  # As its variable has it. None: the input is required.
    choices: tuple[str, ...] = ()
    help: str = ""

    @property
    def variable(self) -> str:
        return f"INPUT_{self.name.upper().replace('-', '_')}"

    @property
    def is_required(self) -> bool:
        return self.default is None

    @property
    def written_type(self) -> str:
        return "|".join(self.choices) or self.type
