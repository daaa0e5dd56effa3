"""The few places where tests look beneath the public names."""

from tilepad.graph import recorder_of


def program_of(graph):
    return recorder_of(graph).placement().program


def buffer_of(tensor):
    return recorder_of(tensor.graph).declared[tensor]


def last_stages(graph):
    """What the tiles read and compute in each step of the last op."""
    placement = recorder_of(graph).placement()
    op = placement.program.body[-1]
    choice, layouts = placement.choice(op), placement.layouts(op.buffers, anchored=True)
    return op.primitive.stages(op, layouts, choice and choice.plan)


def last_lowered(graph):
    placement = recorder_of(graph).placement()
    return placement.lower(placement.program.body[-1])
