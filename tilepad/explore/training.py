"""A training step, and its cost: cycles by pass, and memory by what it is for."""

import collections
import itertools
import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import attrs

from tilepad.errors import ArgumentTypeError, GraphError, InputError
from tilepad.explore.costed import Costed, costed
from tilepad.gradients import grad
from tilepad.graph import Tensor, recorder_of
from tilepad.graph.checks import check_tensors, check_writable
from tilepad.mapping.forms import MappingLike
from tilepad.ops.optimizers import OPTIMIZERS
from tilepad.program import Buffer, Kind, buffers_of
from tilepad.program.labels import PASSES, pass_of
from tilepad.report.profile import Profile
from tilepad.report.tables import Table, Tabular, format_bytes, format_share

__all__ = ["TrainingCost", "TrainingStep", "training_step"]

UPDATE = "(update)"
"""The layer that the optimizer's ops are in."""
STAND_IN_LOSS = "(loss)"
"""The layer that takes the place of a loss, in a model that is given none."""
_ROLES = ("weights", "activations", "gradients", "optimizer state")


@attrs.frozen(eq=False, repr=False, kw_only=True)
class TrainingCost(Tabular):
    """What one training step costs. Its cycles are simulated, never measured."""

    optimizer: str
    """Its name: "sgd" or "adam"."""
    cycles: dict[str, int]
    """Of the "forward" pass with the loss, the "backward" pass, and the "update"."""
    memory_bytes: dict[str, int]
    """On the fullest tile when it is at its fullest: the "weights", "activations", "gradients" and
    "optimizer state". The rest, "other", is code and buffers."""
    total_bytes: dict[str, int]
    """The most that each of those four ever takes, on all tiles together."""
    profile: Profile
    """The profile of the whole step."""

    def record(self) -> dict[str, Any]:
        """Give the figures as plain values, which `json.dumps` takes.

        Returns
        -------
        dict
            All but the profile, under the names that they have here.
        """
        return attrs.asdict(self, recurse=False, filter=lambda field, _: field.name != "profile")

    def tables(self) -> list[Table]:
        total = sum(self.cycles.values())
        labels = {"update": f"update ({self.optimizer})"}
        passes = [
            [labels.get(name, name), f"{cycles:,}", format_share(cycles, total)]
            for name, cycles in self.cycles.items()
        ]
        totals = {role: format_bytes(size) for role, size in self.total_bytes.items()}
        roles = [
            [role, format_bytes(size), totals.get(role, "")]
            for role, size in self.memory_bytes.items()
        ]
        return [
            Table(["Training step", "cycles", "share"], passes),
            Table(["Memory for", "on the fullest tile", "most on all tiles"], roles),
        ]


@attrs.frozen(eq=False, kw_only=True)
class TrainingStep:
    """What `training_step` has recorded. Each `tp.run` of its graph takes one step."""

    loss: Tensor
    """The loss, as it was before the update."""
    parameters: dict[str, Tensor] = attrs.field(repr=False)
    """The variables that it updates, by name."""
    gradients: dict[str, Tensor] = attrs.field(repr=False)
    """Their gradients, by the same names."""
    optimizer: str
    """Its name: "sgd" or "adam"."""
    optimizer_state: dict[str, Tensor] = attrs.field(repr=False)
    """Adam's count of "steps", and each parameter's "NAME: mean" and "NAME: square". All start at 0."""

    @property
    def state(self) -> list[Tensor]:
        """All the variables that the graph writes, such as parameters and running statistics.

        Give one run's values of these to the next.
        """
        recorder = recorder_of(self.loss.graph)
        written = {buffer for op in recorder.tensors_of for buffer in op.writes}
        return [x for x, b in recorder.declared.items() if b.kind is Kind.VARIABLE and b in written]

    def cost(
        self, mappings: Mapping[Tensor, MappingLike] | None = None, *, progress: bool = False
    ) -> TrainingCost:
        """Simulate the graph, and share out its cycles and memory. It need not fit.

        Parameters
        ----------
        mappings
            `{tensor: mapping}`, for this call only.
        progress
            Show a bar in a terminal or a notebook.

        Returns
        -------
        TrainingCost
            It prints as two tables.
        """
        return training_cost_of(costed(self.loss.graph, mappings, progress=progress), self)


def training_step(
    loss: Tensor,
    parameters: Mapping[str, Tensor],
    optimizer: str = "sgd",
    learning_rate: float = 1e-3,
) -> TrainingStep:
    """Record the backward pass from a loss, and then an update of the parameters in place.

    Parameters
    ----------
    loss
        A tensor of one float.
    parameters
        `{name: variable}`, such as a trainable model's `parameters`.
    optimizer
        "sgd" or "adam", with PyTorch's defaults.
    learning_rate
        What the optimizer scales its steps by.

    Returns
    -------
    TrainingStep
        Its gradients and state, and a way to its cost.

    Examples
    --------
    >>> graph = tp.Graph(tp.Target.mk2(tiles_per_ipu=4))
    >>> w = graph.add_variable(2)
    >>> step = tp.training_step(tp.ops.sum(w * w), {"w": w}, learning_rate=0.25)
    >>> tp.run(graph, {w: [2, -4]})[w].tolist()
    [1.0, -2.0]
    >>> list(step.cost().cycles)
    ['forward', 'backward', 'update']
    """
    _check(loss, parameters, optimizer, learning_rate)
    recorder = recorder_of(loss.graph)
    with recorder.call():
        gradients = dict(zip(parameters, grad(loss, parameters.values()), strict=True))
        with loss.graph.naming(UPDATE), recorder.call("update"):
            state = OPTIMIZERS[optimizer](parameters, gradients, float(learning_rate))
    return TrainingStep(
        loss=loss,
        parameters=dict(parameters),
        gradients=gradients,
        optimizer=optimizer,
        optimizer_state=dict(state),
    )


def _check(loss: Tensor, parameters: Any, optimizer: Any, learning_rate: Any) -> None:
    if not (isinstance(parameters, Mapping) and parameters):
        raise ArgumentTypeError(
            f"parameters is {{name: variable}}, with one or more, not {parameters!r}"
        )
    if optimizer not in list(OPTIMIZERS):
        raise InputError(f"the optimizer is one of {list(OPTIMIZERS)}, not {optimizer!r}")
    if not (isinstance(learning_rate, Real) and 0 <= float(learning_rate) < math.inf):
        raise InputError(f"the learning rate must be a number of 0 or more, not {learning_rate!r}")
    check_tensors(loss, *parameters.values())
    check_writable(*parameters.values())  # None is a constant, and no two share an element.
    if loss.size != 1:
        raise GraphError(
            f"the loss {loss.label} has shape {loss.shape}; take its sum or mean first"
        )


def training_cost_of(whole: Costed, step: TrainingStep) -> TrainingCost:
    cycles = dict.fromkeys(PASSES, 0)
    for each in whole.profile.steps:
        for part, share in each.shared_out(each.total_cycles):
            cycles[pass_of(part)] += share

    memory, roles = whole.compiled.memory, _roles(whole, step)
    copies = whole.compiled.program.copies
    tile = int(whole.profile.peak_bytes.argmax())
    used = [int(held[:, tile].sum()) for held in memory.by_step()]
    fullest, on_tile = used.index(max(used)), dict.fromkeys(_ROLES, 0)
    changes = {role: [0] * (len(used) + 1) for role in _ROLES}
    for buffer, life in memory.lives.items():
        sizes, role = memory.layouts.bytes_per_tile(buffer), roles[buffer]
        on_tile[role] += int(sizes[tile]) * (fullest in life)
        changes[role][life.start] += int(sizes.sum())
        changes[role][life.stop] -= int(sizes.sum())
    return TrainingCost(
        optimizer=step.optimizer,
        cycles=cycles,
        memory_bytes={**on_tile, "other": max(used) - sum(on_tile.values())},
        total_bytes={role: copies * max(itertools.accumulate(changes[role])) for role in _ROLES},
        profile=whole.profile,
    )


def _roles(whole: Costed, step: TrainingStep) -> dict[Buffer, str]:
    """What the forward pass first reads or makes is an activation, unless it is a weight."""
    roles: dict[Buffer, str] = collections.defaultdict(lambda: "activations")
    recorded = whole.compiled.placement.program
    for buffer, (_, op) in (whole.compiled.program.first_users | recorded.first_users).items():
        if pass_of(op) != "forward" and buffer.kind is not Kind.VARIABLE:
            roles[buffer] = "gradients"
        elif buffer.kind is Kind.CONSTANT:
            roles[buffer] = "weights"
    roles.update(dict.fromkeys(buffers_of(*step.state), "weights"))
    roles.update(dict.fromkeys(buffers_of(*step.optimizer_state.values()), "optimizer state"))
    return roles
