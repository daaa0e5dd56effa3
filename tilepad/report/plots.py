"""Pictures."""

from typing import TYPE_CHECKING

import numpy as np

from tilepad.extras import needs_extra
from tilepad.mapping import TileMapping

with needs_extra("notebook"):
    import matplotlib.pyplot as plt
    from matplotlib.ticker import MaxNLocator

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plot_mapping(mapping: TileMapping, ax: "Axes | None" = None) -> "Axes":
    ax = ax or plt.subplots()[1]
    tiles = np.atleast_2d(mapping.to_array())
    plane = np.ma.masked_less(tiles[(0,) * (tiles.ndim - 2)], 0)
    image = ax.imshow(plane, interpolation="nearest", aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="tile", ticks=MaxNLocator(integer=True))
    ax.set(xlabel=f"index on axis {len(mapping.shape) - 1}", ylabel="index on the axis before")
    return ax
