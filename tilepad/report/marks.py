"""The colours that the page, the controls and matplotlib's pictures give to marked cells."""

MARK_COLOURS = {
    "padding": "#E69F00",
    "halo": "#CC79A7",
    "ghost cells": "#F0E442",
    "slack": "#D55E00",
}
"""They are the warm ones of Okabe and Ito, which colour-blind readers can tell from tiles in blue."""
