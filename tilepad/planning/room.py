"""How much of each tile's memory the rest of a program leaves to an op's plan."""

import math

from tilepad.mapping.site import Site
from tilepad.planning.choosing import can_lay_out
from tilepad.planning.screening import Room
from tilepad.primitives.contraction import Contraction
from tilepad.program import Buffer, Op, Program

_ROOMY_SHARE, _SHARE_STEPS = 0.3, 50
"""The share of memory that tensors hold is rounded up to these, so that like layers share a plan."""
_AIMED_FOR_CODE, _KEPT_FOR_CODE, _CODE_AN_OP = 0.06, 0.25, 0.01
"""Shares of a tile. A whole program aims for the first, which one Poplar network's worst tile had.
Assumed: plans leave the second free, or the third for each other op if that is less."""
_MANY_KINDS = 8
"""Of planned ops. Past this, trying more plans would take twice as long, and gain about 1% in cycles."""


class Rooms:
    """For the ops that run on one site."""

    def __init__(self, program: Program, site: Site) -> None:
        self._program, self._target = program, site.target
        self._held_bytes = program.held_bytes_on(site)
        near = (op for op in program.runs if not op.site or op.site.share_in(site))
        kinds = {op.key for op in near if can_lay_out(op)}  # Like ops share their code.
        # Rounded up, so that plans seldom change.
        self._kinds = 1 << max(0, len(kinds) - 1).bit_length()
        self._code_share = min(_KEPT_FOR_CODE, (self._kinds - 1) * _CODE_AN_OP)
        self._feeding = _feeding_products(program)
        capacity = self._target.num_tiles * self._target.bytes_per_tile
        self._may_fit = max(self._held_bytes) <= capacity * (1 - self._code_share / 2)

    def of(self, op: Op) -> Room:
        (out,), target = op.outputs, self._target
        held_bytes = self._held_bytes[self._program.places[op]] + out.size * out.dtype.itemsize
        share = held_bytes / (target.tiles_per_ipu * target.bytes_per_tile)
        share = max(_ROOMY_SHARE, math.ceil(share * _SHARE_STEPS) / _SHARE_STEPS)
        return Room(
            held_share=share if self._may_fit else _ROOMY_SHARE,  # Slow plans would gain nothing.
            memory_share=self._program.memory_share,
            code_share=self._code_share,
            code_bytes=_AIMED_FOR_CODE * target.bytes_per_tile / self._kinds,
            feeds_product=op in self._feeding,
            is_hurried=self._kinds > _MANY_KINDS,
        )


def _feeding_products(program: Program) -> set[Op]:
    feeding: set[Op] = set()
    needed: set[Buffer] = set()
    for op in reversed(program.runs):
        if not needed.isdisjoint(op.writes):
            feeding.add(op)
        if op in feeding or isinstance(op.primitive, Contraction):
            needed.update(op.reads)
    return feeding
