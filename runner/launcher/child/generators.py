"""Random generators that a preload made. Each run seeds them anew, unless they were seeded on purpose."""

from __future__ import annotations

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Generators:
    """Watches how generators are seeded inside its `with` block."""

    def __init__(self) -> None:
        self._random: Any = __import__("random")
        self._is_watching = True
        self._originals: list[tuple[Any, str, Any]] = []
        self._entropy: set[int | bytes] = set()  # What the system gave. A seed from it is no seed on purpose.
        self._unseeded: dict[int, Any] = {}
        self._numpy: list[Any] = []
        self._global_is_seeded = False
        self._global_state: object = None

    def __enter__(self) -> None:
        random = self._random
        for owner, name in ((os, "urandom"), (random, "_urandom")):
            self._watch(owner, name, lambda data, *_: self._entropy.update((data, int.from_bytes(data, "big"))))
        for name in ("__init__", "seed", "setstate"):
            self._watch(random.Random, name, self._note_seed)
        for name in ("seed", "setstate"):  # These are bound already, to the module's own generator.
            self._watch(random, name, lambda _, *args: self._note_seed(None, random._inst, *args))

    def __exit__(self, *_: object) -> None:
        self._is_watching = False
        for owner, name, original in self._originals:
            setattr(owner, name, original)
        if self._global_is_seeded:
            self._global_state = self._random.getstate()

    def _watch(self, owner: Any, name: str, note: Callable[..., None]) -> None:
        original = getattr(owner, name)

        def watched(*args: Any, **options: Any) -> Any:
            result = original(*args, **options)
            if self._is_watching:
                note(result, *args, *(value for key, value in options.items() if key != "version"))
            return result

        self._originals.append((owner, name, original))
        setattr(owner, name, watched if isinstance(owner, type) else _Unbound(watched))

    def _note_seed(self, _result: None, generator: Any, seed: object = None, *_: object) -> None:
        is_unseeded = seed is None or self._is_entropy(seed)
        if generator is self._random._inst:
            self._global_is_seeded = not is_unseeded
        elif is_unseeded:
            self._unseeded[id(generator)] = generator
        else:
            self._unseeded.pop(id(generator), None)

    def _is_entropy(self, seed: object) -> bool:
        # A small number may be equal to a random byte by chance.
        return (isinstance(seed, bytes) or isinstance(seed, int) and seed > 0xFFFF) and seed in self._entropy

    def find_numpy(self) -> None:
        """Its classes cannot be watched, but they remember the entropy that they were made from."""
        if not (numpy := sys.modules.get("numpy.random")):
            return
        kinds = numpy.SeedSequence, numpy.BitGenerator, numpy.RandomState
        objects = [item for item in gc.get_objects() if issubclass(type(item), kinds)]
        for kind in kinds:  # In this order, since each is made from the one before.
            for item in objects:
                if isinstance(item, kind) and self._is_unseeded(numpy, getattr(item, "_bit_generator", item)):
                    self._numpy.append(item)

    def _is_unseeded(self, numpy: Any, bits: Any) -> bool:
        if (sequence := getattr(bits, "_seed_seq", bits)) is not None:
            return self._is_entropy(getattr(sequence, "entropy", None))
        # The old `seed()` keeps no record. Its key shows where it came from, for the first 624 numbers drawn.
        key = list(bits.state.get("state", {}).get("key", ()))[1:]
        for data in self._entropy if key else ():
            if isinstance(data, bytes) and len(data) == 16:
                twin = numpy.MT19937(int.from_bytes(data, "big"))
                for draws in (0, 2):
                    twin.random_raw(draws)
                    if list(twin.state["state"]["key"])[1:] == key:
                        return True
        return False

    def reseed(self) -> None:
        """In a child. `random` reseeds its own generator at a fork, even one that was seeded on purpose."""
        if self._global_state:
            self._random.setstate(self._global_state)
        for generator in self._unseeded.values():
            generator.seed()
        for item in self._numpy:
            if hasattr(item, "_bit_generator"):
                item.set_state(item._bit_generator.state)  # Drops the normal variate that a RandomState keeps in hand.
            elif hasattr(item, "entropy"):
                item.__init__(spawn_key=item.spawn_key, pool_size=item.pool_size)
            else:
                item.__init__(item._seed_seq)


class _Unbound:
    """A callable that, like a built-in function, does not become a method when a class keeps it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._function(*args, **options)
