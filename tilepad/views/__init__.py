"""Pure index geometry. Knows no tile, graph or dtype.

`nodes` builds views, and `resolve` finds the strided `boxes` that parts of them stand for.
"""
