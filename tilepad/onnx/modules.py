"""The module that each layer came from, as a path such as "encoder.layer.0.attention"."""

import itertools
import re
from collections.abc import Iterable, Mapping

import onnx


def recorded_modules(model: onnx.ModelProto) -> dict[str, str]:
    """By the name of a node, from what PyTorch's exporter notes beside it.

    That lists each module that was running, and then the call: "['', 'fc', 'fc.0', 'linear']".
    """
    return {
        node.name: "".join(re.findall(r"'([^']*)'", str(entry.value))[-2:-1])
        for node in model.graph.node
        for entry in node.metadata_props
        if entry.key == "pkg.torch.onnx.name_scopes"
    }


def modules_of(layers: Iterable[str], recorded: Mapping[str, str]) -> dict[str, str]:
    """What was recorded of a layer, or of the call that it is in; or else what its name says."""
    return {name: recorded.get(name.partition("/")[0]) or _in_name(name) for name in layers}


def _in_name(name: str) -> str:
    """Names repeat the containers in a path: "/layer1/layer1.0/conv/Conv" is in "layer1.0.conv"."""
    scopes = itertools.pairwise([*name.split("/")[:-1], ""])
    return ".".join(outer for outer, inner in scopes if outer and not inner.startswith(f"{outer}."))
