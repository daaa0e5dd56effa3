"""Which elements a view holds, in a few digits. These are in users' files, so must not change."""

import collections
import functools

from tilepad.program import Buffer
from tilepad.views.boxes import COUNT, OFFSET, PITCH, PLACE, STEP
from tilepad.views.nodes import View
from tilepad.views.resolve import resolve_whole

_PRIME = 2**61 - 1
_PLACE_BASE, _INDEX_BASE = 0x1F3D5B79A2C4E681, 0x0A5C3E1B7D9F2467  # Arbitrary.


def checksums(view: View) -> dict[Buffer, str]:
    """For each buffer beneath a view, a checksum of which of its elements are at which places.

    It is the sum over them of `a ** place * b ** index`, modulo a prime. That takes one geometric
    series for each dimension of a box, and is the same however the view is spelled or cut up.
    """
    sums: dict[Buffer, int] = collections.defaultdict(int)
    for buffer, boxes in resolve_whole(view):
        for head, *dims in boxes.tolist():
            term = _power(head[PLACE], head[OFFSET])
            for dim in dims:
                term *= _series(dim[PITCH], dim[STEP], dim[COUNT])
            sums[buffer] += term
    return {buffer: f"{total % _PRIME:x}" for buffer, total in sums.items()}


def _power(place: int, index: int) -> int:
    return pow(_PLACE_BASE, place, _PRIME) * pow(_INDEX_BASE, index, _PRIME) % _PRIME


@functools.lru_cache(maxsize=1024)
def _series(pitch: int, step: int, count: int) -> int:
    ratio = _power(pitch, step)
    if ratio == 1:
        return count
    return (pow(ratio, count, _PRIME) - 1) * pow(ratio - 1, -1, _PRIME) % _PRIME
