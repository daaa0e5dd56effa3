"""Pairing the steps of two programs whose generated names have shifted."""

import pytest

import tilepad as tp
from tests.report.samples import SMALL
from tilepad.report.differences import differences
from tilepad.report.tables import format_ratio

OPS = [tp.ops.exp, tp.ops.exp, tp.ops.relu, tp.ops.exp, lambda x: x + 1, lambda x: x + 1]


def program(work, **target):
    graph = tp.Graph(tp.Target.mk2(**target) if target else SMALL)
    for op, size in work:
        op(graph.add_variable(size))
    return tp.simulate(graph)


@pytest.mark.parametrize("place", range(len(OPS) + 1))
@pytest.mark.parametrize("extra", [tp.ops.exp, lambda x: x + 1])
def test_one_more_op_is_the_only_difference(extra, place):
    work = [(op, 400 * (i + 1)) for i, op in enumerate(OPS)]
    longer, shorter = program([*work[:place], (extra, 40), *work[place:]]), program(work)
    only, *others = differences(longer, shorter)
    assert only.steps == ((place,), ())
    assert [row.change_seconds for row in others] == [0] * len(work)
    assert differences(shorter, longer)[0].steps == ((), (place,))


def test_a_long_program_of_few_kinds_lines_up_too():
    work = [(op, 40) for op in OPS[1:5]] * 260
    rows = differences(program([*work[:5], (tp.ops.exp, 40), *work[5:]]), program(work))
    assert {((i + 1,), (i,)) for i in range(5, len(work))} < {row.steps for row in rows}


def test_ops_line_up_by_kind_and_order_when_every_cost_differs():
    work = [(op, 4000) for op in OPS]
    rows = differences(program([(OPS[-1], 4000), *work]), program(work, tiles_per_ipu=8))
    assert {row.steps for row in rows} == {((0,), ())} | {((i + 1,), (i,)) for i in range(6)}


def test_names_that_the_user_gave_are_trusted():
    def named(*names):
        return program([(lambda x, name=name: tp.ops.exp(x, name=name), 40) for name in names])

    rows = differences(named("u_1", "u_2"), named("u_2", "u_3"))
    assert {row.steps for row in rows} == {((0,), ()), ((1,), (0,)), ((), (1,))}


def test_a_small_ratio_keeps_two_figures():
    ratios = [0, 0.00123, 0.05, 0.5, 1234.5]
    assert [*map(format_ratio, ratios)] == ["0.00x", "0.0012x", "0.050x", "0.50x", "1,234.50x"]
