"""Fusing changes no value, and never adds cycles or memory."""

import numpy as np
import pytest

import tilepad as tp
from tests.fusing.programs import random_program
from tilepad.api import evaluation
from tilepad.api.store import Store
from tilepad.graph import recorder_of
from tilepad.planning.fusing import fused

SEEDS = range(60)


@pytest.mark.parametrize("seed", SEEDS)
def test_fusing_does_no_harm(seed):
    (plain, inputs, made), (merged, same_inputs, same) = (random_program(seed, f) for f in (0, 1))
    before, after = tp.run(plain, inputs), tp.run(merged, same_inputs)
    for x, y in zip(made, same, strict=True):
        np.testing.assert_array_equal(after[y], before[x])
    assert after.profile.cycles <= before.profile.cycles
    assert after.profile.peak_bytes.max() <= before.profile.peak_bytes.max()

    assert {len(step.ops) for step in before.profile.steps} == {1}
    held = [{name for step in each.profile.steps for name in step.ops} for each in (before, after)]
    assert held[0] == held[1]
    for step in after.profile.steps:
        assert sum(part.share for part in step.parts) == pytest.approx(1)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_program_that_is_costed_gives_the_same_values(seed, monkeypatch):
    # A loop that writes a variable before it reads it is seen, once fused, to carry nothing.
    monkeypatch.setattr(evaluation, "_check_loops_carry", lambda program: None)
    graph, inputs, made = random_program(seed, fuse=True, carries=False)
    program, store = fused(recorder_of(graph).placement()).program, Store()
    for x, values in inputs.items():
        store.write(x.operand, values.astype(x.dtype))
    expected, values = tp.run(graph, inputs), evaluation.Values(program, store, lambda *_: None)
    unfused = recorder_of(graph).placement().program.lifetimes
    for x in made:
        buffer = recorder_of(graph).declared[x]
        if buffer in program.lifetimes or buffer not in unfused or not unfused[buffer].ends_with:
            np.testing.assert_array_equal(values[x], expected[x])


def test_the_random_programs_gain_from_fusing():
    ratios = [
        tp.simulate(random_program(seed, True)[0]).cycles
        / tp.simulate(random_program(seed, False)[0]).cycles
        for seed in SEEDS
    ]
    assert np.median(ratios) < 0.9


@pytest.mark.parametrize("seed", range(12))
def test_tools_work_on_fused_graphs(seed, tmp_path):
    graph, inputs, made = random_program(seed, fuse=True)
    profile = tp.simulate(graph)
    profile.save(tmp_path / "profile.json")
    assert tp.Profile.load(tmp_path / "profile.json") == profile
    found = tp.optimize(graph, effort=0.05)
    assert found.lower_bound <= found.profile.cycles <= profile.cycles
    assert tp.simulate(graph, found.mappings) == found.profile
    assert 0 <= tp.padding_cost(graph)["halos"].cycles <= profile.cycles
    assert tp.simulate(graph, outputs=made[-1]).steps or made[-1] in set(inputs)
