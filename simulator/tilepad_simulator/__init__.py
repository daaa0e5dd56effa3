"""A model of the IPU that knows tiles, bytes and cycles, and never tensors.

>>> from tilepad_simulator import Port, Step, Target, run
>>> target = Target.mk2(tiles_per_ipu=2)
>>> step = Step(send=Port(words=[50, 0]), receive=Port(words=[0, 50]), compute_cycles=[0, 10])
>>> run(target, [step]).phase_cycles
{'sync': 90, 'exchange': 109, 'compute': 10}
"""

from tilepad_simulator import steps
from tilepad_simulator.control import period, run
from tilepad_simulator.errors import ProgramError, TargetError, TilepadError
from tilepad_simulator.messages import Exchange, Message, exchange
from tilepad_simulator.steps import Port, Repeat, Step, Transfer
from tilepad_simulator.target import Target
from tilepad_simulator.timeline import LinkSpan, Span, Timeline

HOST = steps.HOST
"""Stands for the host, in place of the number of an IPU in a `Transfer`."""

__all__ = [
    "HOST",
    "Exchange",
    "LinkSpan",
    "Message",
    "Port",
    "ProgramError",
    "Repeat",
    "Span",
    "Step",
    "Target",
    "TargetError",
    "TilepadError",
    "Timeline",
    "Transfer",
    "exchange",
    "period",
    "run",
]
