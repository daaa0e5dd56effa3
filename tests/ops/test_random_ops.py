"""Seeded random ops: their values, and that what is charged is what is needed."""

import attrs
import numpy as np
import pytest

import tilepad as tp
from tests.internals import buffer_of, last_stages
from tests.ops.random_ops import MAKERS, conv, matmul, reduction
from tests.oracle import NOWHERE, World
from tilepad import memo
from tilepad.compiler import analysis
from tilepad.views.resolve import resolve
from tilepad.views.stretches import stretches

every_op = pytest.mark.parametrize("make", MAKERS)


def expected(world, case, values=None):
    values = np.array(world.values, float) if values is None else values
    return np.asarray(case.answer(*(values[twin.ids] for twin in case.operands)))


def fetched(world):
    """The (tile, id) pairs that the op's stages say they read, of the variables."""
    first_ids = {buffer_of(tensor): first for tensor, first in world.first_ids.items()}
    stages = list(last_stages(world.graph))
    in_place = (b for stage in stages for b in stage.read_in_place if b in first_ids)
    at_hand = (i for b in in_place for i in range(first_ids[b], first_ids[b] + b.size))
    return {(world.owner(i), i) for i in at_hand} | {
        (tile, first_ids[buffer] + index)
        for stage in stages
        for work in stage.work
        for buffer, boxes in resolve([read[:2] for read in work.reads])
        if buffer in first_ids
        for chunk in stretches(boxes)
        for tile, start, stop in zip(*chunk, strict=True)
        for index in range(start, stop)
    }


@every_op
@pytest.mark.parametrize("seed", range(60))
def test_owners_compute_from_exactly_what_they_are_sent(make, seed):
    world = World(seed, "float32")
    case = make(world)
    answer = expected(world, case)
    mapping, owners = world.random_mapping(answer.shape)
    y = case.build(mapping=mapping)

    result = tp.run(world.graph, world.inputs)

    np.testing.assert_allclose(result[y], answer.astype("float32"), rtol=1e-5, strict=True)
    reads = {(owners[i], e) for i in np.ndindex(y.shape) for e in case.reads(i) if e != NOWHERE}
    profile = result.profile
    np.testing.assert_array_equal(
        [profile.bytes_sent, profile.bytes_received], world.traffic(reads)
    )

    had = fetched(world)
    for tile in np.unique(owners):
        poisoned = np.array(world.values, float)
        variables = (
            i
            for tensor, first in world.first_ids.items()
            for i in range(first, first + tensor.size)
        )
        poisoned[[i for i in variables if (tile, i) not in had]] = np.nan
        np.testing.assert_allclose(
            expected(world, case, poisoned)[owners == tile], answer[owners == tile]
        )


@pytest.mark.parametrize("make", [conv, matmul, reduction])
@pytest.mark.parametrize("seed", range(60))
def test_a_plan_reads_all_that_is_needed_and_changes_no_value(make, seed):
    # Dear compute and free syncs make splitting a sum worth while even at these sizes.
    world = World(seed, "float32", sync_cycles=0, exchange_latency_cycles=0, float32_macs=1)
    case = make(world)
    y = case.build()
    for variable in list(world.inputs)[: seed % 3]:
        world.graph.set_tile_mapping(variable, tp.mapping.Planned())

    result = tp.run(world.graph, world.inputs)

    np.testing.assert_allclose(result[y], expected(world, case), rtol=1e-5)
    np.testing.assert_array_equal(result[y], tp.run(world.graph, world.inputs, {y: 0})[y])
    needed = {e for index in np.ndindex(y.shape) for e in case.reads(index)} - {NOWHERE}
    read = {element for _, element in fetched(world)}
    is_regrouped = any("regrouping" in step.plan for step in result.profile.steps)
    assert read >= needed if is_regrouped else read == needed  # A regrouping takes a whole operand.


@every_op
@pytest.mark.parametrize("seed", range(25))
def test_laws(make, seed):
    def profile_with(**fields):
        world = World(seed, "float16", **fields)
        case = make(world)
        y = case.build(mapping=world.random_mapping(expected(world, case).shape)[0])
        return tp.simulate(world.graph), case.macs * world.graph.get_tile_mapping(
            y
        ).elements_per_tile

    cycles = [profile_with(exchange_bytes_per_cycle=rate)[0].cycles for rate in (0.5, 3, 4, 64)]
    assert cycles == sorted(cycles, reverse=True)
    slow, macs = profile_with(float16_macs=1)
    assert (slow.compute_cycles >= macs).all()


@pytest.mark.parametrize("chip", ["mk1", "mk2", "c600"])
@pytest.mark.parametrize(
    ("dtype", "partials"), [("float32",) * 2, ("float16",) * 2, ("float16", "float32")]
)
def test_a_large_matmul_comes_near_the_peak_rate_and_never_beats_it(chip, dtype, partials):
    graph = tp.Graph(attrs.evolve(tp.Target.from_name(chip), tiles_per_ipu=2, bytes_per_tile=10**8))
    a, b = (graph.add_variable((1024, 1024), dtype) for _ in "ab")
    tp.ops.matmul(a, b, partials=partials)
    mk1, others = {"float32": (8, 16), "float16": (32, 64 if partials == "float16" else 32)}[dtype]
    least = 1024**3 / 2 / (mk1 if chip == "mk1" else others)
    assert least < tp.simulate(graph).phase_cycles["compute"] < 1.2 * least


@every_op
@pytest.mark.parametrize("seed", range(20))
def test_an_op_costs_the_same_where_the_count_tracks_no_rereads(make, seed, monkeypatch):
    world = World(seed, "float32")
    make(world).build()
    with_marks = tp.simulate(world.graph)
    monkeypatch.setattr(analysis, "_FEW_ELEMENTS", 0)
    memo.forget()
    assert tp.simulate(world.graph) == with_marks
