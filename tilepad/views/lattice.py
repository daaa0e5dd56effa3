"""What a view holds between its zeros, however it was padded, dilated, sliced and transposed."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tilepad.views import nodes
from tilepad.views.nodes import NEW, Concat, Reshaped, Shape, Strided, View, replaced


class Lattice(NamedTuple):
    """Along each axis, element i of `source` is at `start + i * spacing`. The rest is zeros.

    0 0 a 0 0 b 0 0 c 0        a start of 2, and a spacing of 3
    """

    source: View
    starts: Shape
    spacings: Shape


def lattice_of(view: View, is_zeros: Callable[[View], bool]) -> Lattice:
    """With no zeros to leave out, the source is the view. `is_zeros` is asked about padding."""
    chain = []
    while child := _beneath(view, is_zeros):
        chain.append(view)
        view = child
    lattice = _dense(view)
    for node in reversed(chain):
        if isinstance(node, Concat):
            start = lattice.starts[node.axis] + node.bounds[node.source_part or 0]
            lattice = lattice._replace(starts=replaced(lattice.starts, node.axis, start))
        elif isinstance(node, Strided):
            lattice = _sliced(lattice, node) or _dense(node)
        else:
            assert isinstance(node, Reshaped)
            lattice = _joined(lattice, node.child)
    return lattice


def _dense(view: View) -> Lattice:
    return Lattice(view, (0,) * len(view.shape), (1,) * len(view.shape))


def _beneath(view: View, is_zeros: Callable[[View], bool]) -> View | None:
    """The child through which the lattice can be followed, if there is one."""
    if isinstance(view, Concat) and (at := view.source_part) is not None:
        sides = *view.parts[:at], *view.parts[at + 1 :]
        return view.parts[at] if all(map(is_zeros, sides)) else None
    if isinstance(view, Strided) and not view.moves:
        return view.child
    if isinstance(view, Reshaped) and isinstance(rows := view.child, Concat) and rows.axis:
        column, axis = _beneath(rows, is_zeros), rows.axis
        joined = *rows.shape[: axis - 1], math.prod(rows.shape[axis - 1 : axis + 1])
        if column and column.shape[axis] == 1 and view.shape == joined + rows.shape[axis + 1 :]:
            return rows
    return None


def _joined(lattice: Lattice, rows: View) -> Lattice:
    """Rows of one element and some zeros are put end to end, as a Padder does to dilate."""
    assert isinstance(rows, Concat)
    (source, starts, spacings), axis, width = lattice, rows.axis, rows.shape[rows.axis]

    def merged(values: Shape, value: int) -> Shape:
        return *values[: axis - 1], value, *values[axis + 1 :]

    return Lattice(
        nodes.reshape(source, merged(source.shape, source.shape[axis - 1])),
        merged(starts, starts[axis - 1] * width + starts[axis]),
        merged(spacings, spacings[axis - 1] * width),
    )


def _sliced(lattice: Lattice, view: Strided) -> Lattice | None:
    """None if the view holds nothing of the source."""
    origin = []
    kept = [(length, 1, 0, 1) for length in view.shape]  # As it is for a new axis.
    for axis, (start, spacing) in enumerate(zip(lattice.starts, lattice.spacings, strict=True)):
        own = view.axes.index(axis) if axis in view.axes else NEW
        length, step = (1, 1) if own == NEW else (view.shape[own], view.steps[own])
        first, count = view.origin[axis] - start, lattice.source.shape[axis]
        if not (hits := _hits(range(first, first + length * step, step), count, spacing)):
            return None
        origin.append((first + hits.start * step) // spacing)
        if own != NEW:
            kept[own] = len(hits), hits.step * step // spacing, hits.start, hits.step
    shape, steps, starts, spacings = (tuple(row[i] for row in kept) for i in range(4))
    source = nodes.strided(lattice.source, shape, tuple(origin), view.axes, steps)
    return Lattice(source, starts, spacings)


def _hits(places: range, count: int, spacing: int) -> range:
    """Which of `places` are among the first `count` multiples of `spacing`, from 0."""
    low, high = -places.start, (count - 1) * spacing - places.start
    low, high = (low, high) if places.step > 0 else (-high, -low)
    step = abs(places.step)
    within = range(max(0, -(-low // step)), min(len(places), high // step + 1))
    period = spacing // math.gcd(spacing, step)
    first = next((i for i in within[:period] if places[i] % spacing == 0), within.stop)
    return range(first, within.stop, period)
