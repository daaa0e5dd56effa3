"""Replicas of a graph that is no model's."""

import functools

from tilepad.graph import recorder_of
from tilepad.program import buffers_of
from tilepad.splitting.replicas import Replicated


def replicate(graph, batched, share):
    """`batched` are the variables whose first axis is the batch."""
    buffers = buffers_of(*batched) if share < batched[0].shape[0] else ()
    recorder_of(graph).place_by(functools.partial(Replicated, batched=buffers, samples=share))
