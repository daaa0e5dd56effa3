"""Running the program of one replica once for each, side by side, to compare with the whole."""

import numpy as np

import tilepad as tp
from tilepad.api.store import Store
from tilepad.graph import recorder_of
from tilepad.primitives.all_reduce import Round
from tilepad.program import Kind, Operand, buffers_of


def share_of(values, at, batch, samples, replica):
    if at is None:
        return values
    mine = np.arange(values.shape[at.axis]) // at.inner % batch // samples == replica
    return np.compress(mine, values, at.axis)


def whole_of(buffer):
    return Operand(buffer.view, buffer.dtype)


def assert_replicas_agree(graph, inputs, samples):
    """Every tensor, in every replica, is its share of what `tp.run` gives. Shares must be even."""
    recorder, expected = recorder_of(graph), tp.run(graph, inputs)
    placement = recorder.placement()
    program, share = placement.as_costed().program, placement.share
    stores = [Store() for _ in range(program.copies)]
    given = {b: b.data for b in placement.program.buffers if b.kind is Kind.CONSTANT}
    given |= {x.view.source: data for x, data in (recorder.initial_values | inputs).items()}

    def mine(values, buffer, replica):
        values = np.broadcast_to(values, buffer.shape).astype(buffer.dtype)
        at, batch = share.batches.axes.get(buffer), share.batches.size
        return share_of(values, at, batch, samples, replica)

    for replica, store in enumerate(stores):
        for buffer, values in given.items():
            store.write(whole_of(share.buffers[buffer]), mine(values, buffer, replica))
    partial = {}  # For each result that is yet to be all-reduced: how.
    never_reduced = set()
    for op in program.runs:
        if isinstance(op.primitive, Round):
            for y in (y for y in op.outputs if y in partial):
                total = partial.pop(y)([store.read(y, "") for store in stores], axis=0)
                for store in stores:
                    store.write(y, np.asarray(total, y.dtype))
            continue
        for store in stores:
            with np.errstate(all="ignore"):
                values = op.primitive.evaluate(op, *(store.read(x, op.name) for x in op.inputs))
            for y, value in zip(op.outputs, values, strict=True):
                assert value.shape == y.shape
                store.write(y, value)
        if terms := [y for y in partial if set(buffers_of(y)) & set(op.reads)]:
            assert (op.origin[-1], len(terms)) == ("add", len(op.reads))
            (how,) = {partial.pop(y) for y in terms}
            partial[op.outputs[0]] = how
            never_reduced.update(op.reads)
        if op in share.partial:
            how = getattr(np, getattr(op.primitive, "function", "sum"))
            partial |= dict.fromkeys(op.outputs, how)
    for x, buffer in recorder.declared.items():
        for replica, store in enumerate(
            stores if share.buffers[buffer] not in never_reduced else ()
        ):
            found = store.read(whole_of(share.buffers[buffer]), x.name)
            wanted = mine(expected[x], buffer, replica)
            scale = np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=1)
            np.testing.assert_allclose(found, wanted, atol=1e-4 * scale, err_msg=x.name)
