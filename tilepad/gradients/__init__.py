"""`grad`: the backward pass of a graph, by one rule for each primitive and one for all views."""

from tilepad.gradients.backward import grad

__all__ = ["grad"]
