"""Gives the random generators that a preload made the behaviour that they would have in a cold run.

One with no seed, or a seed from os.urandom, is seeded anew for each run. One with a fixed seed keeps it. A seed from
the clock or the pid cannot be made again for a run, so such a preload is not shared.
"""

from __future__ import annotations

import gc
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class Generators:
    """Watches how generators are seeded inside its `with` block."""

    def __init__(self) -> None:
        self._random: Any = __import__("random")
        self.has_varying_seed = False
        self._clocks_at_start = time.time(), time.monotonic()
        self._is_watching = True
        self._originals: list[tuple[Any, str, Any]] = []
        self._entropy: set[int | bytes] = set()  # What os.urandom returned. A seed from it counts as none.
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
        # Like the built-in that it replaces, `watched.__call__` does not become a method if a class keeps it.
        setattr(owner, name, watched if isinstance(owner, type) else watched.__call__)  # type: ignore[operator]

    def _note_seed(self, _result: None, generator: Any, seed: object = None, *_: object) -> None:
        is_unseeded = seed is None or self._is_entropy(seed)
        self.has_varying_seed |= not is_unseeded and self._is_from_clock_or_pid(seed)
        if generator is self._random._inst:
            self._global_is_seeded = not is_unseeded
        elif is_unseeded:
            self._unseeded[id(generator)] = generator
        else:
            self._unseeded.pop(id(generator), None)

    def _is_entropy(self, seed: object) -> bool:
        # A small number may be equal to a random byte by chance.
        return (isinstance(seed, bytes) or isinstance(seed, int) and seed > 0xFFFF) and seed in self._entropy

    def _is_from_clock_or_pid(self, seed: object) -> bool:
        """Judged by its value. A fixed seed that matches by chance only makes the runs start cold."""
        pid = os.getpid()
        if not isinstance(seed, (int, float)):
            text = "" if isinstance(seed, tuple) else str(seed)  # A tuple is a whole state.
            return any(part in text for part in (time.strftime("%Y-%m-%d"), str(int(time.time()))[:7], f"{pid:03}"))
        for start, now in zip(self._clocks_at_start, (time.time(), time.monotonic())):
            for value in (seed, seed - pid, seed ^ pid) if isinstance(seed, int) else (seed,):
                if any((start - 1) * unit <= value <= (now + 1) * unit for unit in (1, 1e3, 1e6, 1e9)):
                    return True
            if isinstance(seed, int) and (int(now * 1000) - seed) % 2**32 <= (now - start) * 1000:
                return True  # Milliseconds, cut to the 32 bits that numpy.random.seed takes.
        return seed == pid

    def find_numpy(self) -> None:
        """numpy's classes cannot be patched, but its generators remember the entropy that they were made from."""
        if not (numpy := sys.modules.get("numpy.random")):
            return
        kinds = numpy.SeedSequence, numpy.BitGenerator, numpy.RandomState
        objects = [item for item in gc.get_objects() if issubclass(type(item), kinds)]
        for kind in kinds:  # In this order, since each is made from the one before.
            for item in objects:
                if isinstance(item, kind):
                    bits = getattr(item, "_bit_generator", item)
                    if self._is_unseeded(numpy, bits):
                        self._numpy.append(item)
                    elif kind is not numpy.RandomState:
                        self.has_varying_seed |= any(map(self._is_from_clock_or_pid, self._seeds_of(numpy, bits)))

    def _seeds_of(self, numpy: Any, bits: Any) -> list[Any]:
        """The seeds that it may have been given."""
        if (sequence := getattr(bits, "_seed_seq", bits)) is not None:
            return [getattr(sequence, "entropy", None)]
        # After the old `seed()`, the key starts with the seed. The first draw replaces the key, so we try likely seeds.
        key = _key(bits)
        likely = [os.getpid(), *range(int(self._clocks_at_start[0]), int(time.time()) + 1)]
        return [*key[:1], *(seed for seed in likely if _leads_to(numpy.RandomState(seed)._bit_generator, key))]

    def _is_unseeded(self, numpy: Any, bits: Any) -> bool:
        if (sequence := getattr(bits, "_seed_seq", bits)) is not None:
            return self._is_entropy(getattr(sequence, "entropy", None))
        # The old `seed()` keeps no record of the entropy, so we try each piece that it could have used.
        pieces = [int.from_bytes(data, "big") for data in self._entropy if isinstance(data, bytes) and len(data) == 16]
        return any(_leads_to(numpy.MT19937(piece), _key(bits)) for piece in pieces)

    def reseed(self) -> None:
        """Called in each child. A fork reseeds the `random` module's own generator, so a fixed seed is restored."""
        if self._global_state:
            self._random.setstate(self._global_state)
        for generator in self._unseeded.values():
            generator.seed()
        for item in self._numpy:
            if hasattr(item, "_bit_generator"):
                item.set_state(item._bit_generator.state)  # Drops the normal variate that a RandomState has cached.
            elif hasattr(item, "entropy"):
                item.__init__(spawn_key=item.spawn_key, pool_size=item.pool_size)
            else:
                item.__init__(item._seed_seq)


def _key(bits: Any) -> list[int]:
    """The state of a Mersenne Twister."""
    return [int(word) for word in bits.state.get("state", {}).get("key", ())]


def _leads_to(fresh: Any, key: list[int]) -> bool:
    """Whether a newly seeded Mersenne Twister has that key now, or within its first 624 draws."""
    before = _key(fresh)
    fresh.random_raw(2)
    return key[1:] in (before[1:], _key(fresh)[1:])
