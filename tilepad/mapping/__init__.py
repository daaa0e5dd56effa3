"""Which tile holds each element."""

from tilepad.mapping.method import MappingMethod
from tilepad.mapping.stored import Stored
from tilepad.mapping.strategies import (
    BlockCyclic,
    Blocks,
    BlocksByIpu,
    Like,
    Linear,
    Planned,
    Strategy,
)
from tilepad.mapping.tile_mapping import TileMapping

__all__ = [
    "BlockCyclic",
    "Blocks",
    "BlocksByIpu",
    "Like",
    "Linear",
    "MappingMethod",
    "Planned",
    "Stored",
    "Strategy",
    "TileMapping",
]
