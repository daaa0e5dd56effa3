"""Rewriting a model's nodes before they are built, as a vendor's compiler would."""

from tilepad.onnx.rewriting import affine, masks, padding, spellings, squares
from tilepad.onnx.rewriting.netlist import Netlist


def rewrite(net: Netlist, *, fuse: bool) -> None:
    """Only with `fuse` is any node merged into another."""
    padding.recognise(net)
    if fuse:
        spellings.drop_idle_nodes(net)
        spellings.merge(net)
        affine.fold(net)
    masks.keep_scores_narrow(net)
    masks.narrow_norms(net)
    squares.widen(net)
