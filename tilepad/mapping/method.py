"""Where constant padding lives."""

import enum
from typing import Self

from tilepad.errors import MappingError
from tilepad_simulator.names import suggest


class MappingMethod(enum.Enum):
    """Where constant padding lives.

    Poplar can turn some copies of constants into fills. `ZERO` and `EDGE` show the cost when it
    does not, and `LOCAL` the cost when it does.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> x = graph.add_variable(2, mapping=3)
    >>> padded = tp.pad(x, 1, mapping_method=tp.MappingMethod.ZERO)
    >>> graph.get_tile_mapping(padded).to_array().tolist()
    [0, 3, 3, 0]
    """

    NONE = "none"
    """Nowhere yet: map it before an op reads it."""
    ZERO = "zero"
    """All on tile 0, as in Poplar."""
    EDGE = "edge"
    """Each element with its nearest source element."""
    LOCAL = "local"
    """Not stored: the tile that reads it fills it in."""

    @classmethod
    def _missing_(cls, value: object) -> Self:
        if isinstance(value, str) and value.upper() in cls.__members__:
            return cls[value.upper()]
        choices = [method.value for method in cls]
        raise MappingError(f"unknown mapping method {value!r}. {suggest(value, choices)}")
