"""How a model is split among IPUs: as its user asked, or in the way of highest throughput that fits."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import attrs

from tilepad.errors import MappingError, SplitError
from tilepad.graph import Graph, Tensor, recorder_of
from tilepad.mapping.forms import MappingLike
from tilepad.planning.compiled import Compiled
from tilepad.planning.compiling import compiled
from tilepad.planning.io_tiles import arranged
from tilepad.planning.placement import Placement
from tilepad.program import Buffer, Kind, Program
from tilepad.program.labels import layer_of
from tilepad.program.program import uses
from tilepad.splitting.batches import Batches
from tilepad.splitting.cuts import Cutter
from tilepad.splitting.moved import Moved, on_first_ipus
from tilepad.splitting.pipelines import pipelined
from tilepad.splitting.replicas import Replicated
from tilepad.splitting.split import Split
from tilepad_simulator import Target
from tilepad_simulator.names import suggest

SPLITS = ("ops", "replicas", "pipeline")

_DOUBT, _LITTLE_DOUBT = 1.1, 2
"""A split is costed if it could win with its estimate this many times too high."""
_LITTLE_WORK = 60_000
"""Ops times the tiles of an IPU. Up to this, costing is quick, and the second doubt is allowed."""
_POOR_SHARE = 0.5
"""Of the throughput of separate IPUs. All-reduces that leave less make it worth cutting every op."""
_COUNTS_FOR_OPS = (*range(2, 9), 12, 16, 24, 32, 48)
_FULL_SHARE, _TIGHTER, _MOST_TIGHTENINGS = 0.75, 0.9, 2
"""If it can be helped, the tensors of a stage take no more than the first share of its IPU, past which
plans grow slow. While it does not fit, they are held to less."""


def check_split(split: Any) -> None:
    if split is not None and (not isinstance(split, str) or split not in SPLITS):
        raise SplitError(f"unknown split {split!r}. {suggest(str(split), SPLITS)}")


class Splitter:
    """A graph's way to place its program. It chooses again when the graph has grown.

    It chooses as if no mapping had been set since `loaded`, so that mappings can be compared.
    """

    def __init__(self, loaded: Program, asked: str | None, inputs: Sequence[Buffer]) -> None:
        self._asked, self._inputs, self._assignments = asked, inputs, loaded.assignments
        self._seen, self.split = (-1, -1), _by_ops(loaded.target, loaded.target.ipus)

    def __call__(self, program: Program) -> Placement:
        if self._seen != (size := (len(program.runs), len(program.buffers))):
            search = _Search(program.with_assignments(self._assignments), self._inputs)
            best = search.best(self._asked)
            self._seen, self.split = size, best.split
            if program.assignments == self._assignments:
                return best.placement  # It has its plans already.
        placement = self.split.placing(program)
        try:
            placement.as_costed()
        except MappingError:  # A mapping needs several IPUs.
            if self._asked:
                raise
            return Placement(program)
        return placement


def split_of(graph: Graph, mappings: Mapping[Tensor, MappingLike] | None) -> Split | None:
    """None unless it is a model's, on several IPUs."""
    recorder = recorder_of(graph)
    if not isinstance(recorder.placing, Splitter):
        return None
    is_split = recorder.placement(mappings).is_split
    return recorder.placing.split if is_split else _by_ops(graph.target, graph.target.ipus)


def _by_ops(target: Target, ipus: int) -> Split:
    on_some = functools.partial(Moved, move=functools.partial(on_first_ipus, count=ipus))
    placing: Callable[[Program], Placement] = Placement if ipus == target.ipus else on_some
    words = f"each may be cut across {'all ' * (ipus == target.ipus)}{ipus:,} IPUs"
    return Split(kind="ops", placing=placing, ipus=ipus, words=words)


@attrs.frozen(eq=False, slots=False)
class _Trial:
    split: Split
    placement: Placement

    @functools.cached_property
    def compiled(self) -> Compiled:
        return compiled(arranged(self.placement))

    @functools.cached_property
    def excess_bytes(self) -> int:
        peak_bytes = int(self.compiled.memory.peak_bytes.max())
        return max(0, peak_bytes - self.placement.target.bytes_per_tile)

    @functools.cached_property
    def period_cycles(self) -> float:
        return self.split.period_cycles(self.compiled, self.compiled.period())

    def rank(self) -> tuple[int, float]:
        return self.excess_bytes, self.period_cycles


class _Search:
    def __init__(self, program: Program, inputs: Sequence[Buffer]) -> None:
        self._program, self._inputs, self._target = program, inputs, program.target
        self._batch = inputs[0].shape[0] if inputs and inputs[0].shape else 1
        self._batched = [b for b in inputs if b.shape[:1] == (self._batch,)]
        self._ipu_bytes = self._target.tiles_per_ipu * self._target.bytes_per_tile
        weights = (b for b in program.buffers if b.is_resident and b not in inputs)
        self._weight_bytes = sum(buffer.size_bytes for buffer in weights)
        self._limit_bytes = _FULL_SHARE * self._ipu_bytes
        self._is_little = len(program.runs) * self._target.tiles_per_ipu <= _LITTLE_WORK
        written = (buffer for use in uses(program.body) for buffer in use.writes)
        self._has_state = any(buffer.kind is Kind.VARIABLE for buffer in written)
        """Whether each batch needs what the last one wrote, as in training."""
        self._tried: list[_Trial] = []

    def best(self, asked: str | None) -> _Trial:
        if any(op.site for op in self._program.runs) or any(b.site for b in self._program.buffers):
            if asked not in (None, "ops"):
                raise SplitError(
                    f"split={asked!r} places the whole graph, and part of it was made in on_ipus; "
                    "leave that block out, or load the model with split='ops'"
                )
            asked = "ops"
        if asked == "replicas":
            return self._replicas(self._target.ipus)
        if asked == "pipeline":
            return self._pipeline(self._cutter.most_stages)
        if asked is None:
            with contextlib.suppress(MappingError):  # An added tensor needs several IPUs.
                self._try_replicas()
                self._try_pipelines()
                self._try_ops()
                if not self._tried:  # None can fit.
                    self._tried.append(self._pipeline(self._cutter.most_stages))
                return min(self._tried, key=_Trial.rank)
        return self._trial(_by_ops(self._target, self._target.ipus))

    def _best_period(self) -> float:
        return min((t.period_cycles for t in self._tried if not t.excess_bytes), default=math.inf)

    def _try_replicas(self) -> None:
        """With all the IPUs; and then with fewer, while a larger share might be no slower."""
        ipus = self._target.ipus if self._weight_bytes <= self._ipu_bytes else 0
        while ipus:
            self._tried.append(trial := self._replicas(ipus))
            share, ipus = -(-self._batch // trial.split.ipus), trial.split.ipus - 1
            if trial.excess_bytes or not ipus:
                return
            # Only the arithmetic is sure to grow with the share, and the all-reduces may go.
            growth = -(-self._batch // ipus) / share - 1
            reducing, working = _reducing_and_working_cycles(trial.compiled)
            if not self._might_win(trial.compiled.cycles() - reducing + growth * working):
                return

    def _try_pipelines(self) -> None:
        """With any number of stages, from the most hopeful, so that more IPUs only add choices."""
        cuttings = (
            self._cutter.cut(n, self._limit_bytes) for n in range(2, self._cutter.most_stages + 1)
        )
        hopes = {len(c.starts): c.cycles for c in cuttings if c.held_bytes < self._ipu_bytes}
        hopes = {stages: cycles / self._pipeline_copies(stages) for stages, cycles in hopes.items()}
        bias = 1.0
        for stages in sorted(hopes, key=hopes.__getitem__):
            if self._might_win(bias * hopes[stages]):
                self._tried.append(trial := self._pipeline(stages))
                if (
                    not self._is_little and not trial.excess_bytes
                ):  # The others would be as far off.
                    bias = max(1, trial.period_cycles / hopes[stages])

    def _try_ops(self) -> None:
        """They are slow to plan and seldom win, so a large model tries them only if it must."""
        held_bytes, most = max(self._program.held_bytes), self._target.ipus
        for ipus in sorted({n for n in _COUNTS_FOR_OPS if n <= most} | {most}, reverse=True):
            if held_bytes > ipus * self._ipu_bytes or ipus == 1:
                return
            best, ideal = self._best_period(), self._cutter.total_cycles / ipus
            is_poor = best == math.inf or (self._has_state and best * _POOR_SHARE > ideal)
            if not (self._might_win(ideal) if self._is_little else is_poor):
                return
            self._tried.append(trial := self._trial(_by_ops(self._target, ipus)))
            if not self._is_little and (trial.excess_bytes or trial.period_cycles > best):
                return

    def _might_win(self, estimated_cycles: float) -> bool:
        return estimated_cycles < self._best_period() * (
            _LITTLE_DOUBT if self._is_little else _DOUBT
        )

    def _replicas(self, ipus: int) -> _Trial:
        """If an op mixes samples, it may be quicker for each replica to take whole batches."""
        share = -(-self._batch // ipus)
        mixer = Batches(self._program, self._batched).mixer if share < self._batch else None
        if mixer is None:
            return self._shared_out(ipus, share, "")
        trials = [self._shared_out(ipus, self._batch, f", since {mixer.name!r} mixes its samples")]
        with contextlib.suppress(SplitError):  # It is the carry of a loop.
            trials.append(self._shared_out(ipus, share, ""))
        return min(trials, key=_Trial.rank)

    def _shared_out(self, ipus: int, share: int, why: str) -> _Trial:
        count = -(-self._batch // share) if share else 1
        words = f"{count:,} share each batch, {share:,} to an IPU"
        split = Split(
            kind="replicas",
            placing=functools.partial(Replicated, batched=self._batched, samples=share)
            if count > 1
            else _on_one_ipu,
            ipus=count,
            copies=self._copies(ipus, count),
            words=words if count > 1 else f"one takes a whole batch{why}",
        )
        trial = self._trial(split)
        trial.placement.as_costed()
        return trial

    def _pipeline(self, stages: int) -> _Trial:
        trials = []
        for trial in self._tightening(stages):
            trials.append(trial)
            if not trial.excess_bytes:
                break
        return min(trials, key=lambda trial: trial.excess_bytes)

    def _tightening(self, stages: int) -> Iterator[_Trial]:
        """Ways to cut a pipeline, each with its memory more even than the last."""
        limit_bytes, last = self._limit_bytes, None
        for tightenings in range(_MOST_TIGHTENINGS + 1):
            cutting = self._cutter.cut(stages, limit_bytes * (tightenings < _MOST_TIGHTENINGS))
            if cutting.starts == last:
                return
            firsts = [
                layer_of(self._cutter.units[start].forward[0]) for start in cutting.starts[1:]
            ]
            move = functools.partial(pipelined, starts=cutting.starts, inputs=self._inputs)
            yield self._trial(
                Split(
                    kind="pipeline",
                    placing=functools.partial(Moved, move=move),
                    ipus=stages,
                    copies=self._pipeline_copies(stages),
                    words=f"{stages:,} stages, cut before {_some(firsts)}"
                    if firsts
                    else "one stage",
                )
            )
            limit_bytes, last = _TIGHTER * cutting.held_bytes, cutting.starts

    @functools.cached_property
    def _cutter(self) -> Cutter:
        program, target = self._program, self._target
        # Plans are slow in an IPU that is nearly full, and a stage's will not be. In one that
        # overflows, they have all the room that they want already.
        if self._ipu_bytes / 2 < max(program.held_bytes) <= self._ipu_bytes:
            roomy = attrs.evolve(target, bytes_per_tile=2 * target.bytes_per_tile)
            program = attrs.evolve(program, target=roomy)
        alone = compiled(arranged(_on_one_ipu(program)))
        return Cutter(self._program, alone, self._inputs)

    def _copies(self, ipus: int, each: int) -> int:
        return 1 if self._has_state else ipus // each

    def _pipeline_copies(self, stages: int) -> int:
        """If an IPU can hold the weights, replicas are the way to have several batches at once."""
        is_large = self._weight_bytes > self._limit_bytes
        return self._copies(self._target.ipus, stages) if is_large else 1

    def _trial(self, split: Split) -> _Trial:
        return _Trial(split, split.placing(self._program))


def _reducing_and_working_cycles(replica: Compiled) -> tuple[int, int]:
    """What its all-reduces take, and the least that its arithmetic could."""
    target, runs = replica.program.target, replica.program.runs.items()
    reducing = sum(n * replica.lower(op).cycles for op, n in runs if op.origin[-1] == "all_reduce")
    working = sum(n * op.primitive.least_cycles(op, target, target.num_tiles) for op, n in runs)
    return reducing, working


def _on_one_ipu(program: Program) -> Placement:
    return Replicated(program, batched=(), samples=1)


def _some(names: Sequence[str]) -> str:
    quoted = [*map(repr, names)]
    return ", ".join(quoted if len(names) <= 3 else [quoted[0], "...", quoted[-1]])
