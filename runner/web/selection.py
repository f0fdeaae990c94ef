"""A set of ids as one short text.

A question such as "Cancel 2 jobs?" comes with the selection of those two, and the action then changes no others. The
server keeps nothing in between, so any host can take the answer.
"""

import base64
import zlib
from array import array
from collections.abc import Iterable
from itertools import accumulate, pairwise

from runner.model.errors import WrongUse
from runner.web.params import Params

MAX_IDS = 10_000_000


def encode(ids: Iterable[int]) -> str:
    """The gaps between ids are mostly alike, so they compress well: a million ids in a row take about 50 kB."""
    gaps = array("q", [id - previous for previous, id in pairwise([0, *sorted(ids)])])
    if len(gaps) > MAX_IDS:
        raise WrongUse(f"that is more than {MAX_IDS:,} at once; choose fewer")
    return base64.b64encode(zlib.compress(gaps.tobytes(), 1)).decode()


def given(params: Params) -> set[int] | None:
    """The ids in the request's `selection`, if it has one."""
    if (text := params.fields.get("selection")) is None:
        return None
    gaps, unpacker = array("q"), zlib.decompressobj()
    try:
        gaps.frombytes(unpacker.decompress(base64.b64decode(text), (MAX_IDS + 1) * gaps.itemsize))
        if unpacker.eof:
            return set(accumulate(gaps))
    except (TypeError, ValueError, zlib.error):
        pass
    raise WrongUse("selection is not one that a dry run gave; pass it on unchanged")
