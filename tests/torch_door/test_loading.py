"""`tilepad.torch.load`, against PyTorch's own results."""

import collections
import copy
import dataclasses
import logging
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import tilepad as tp
import tilepad.torch
from benchmarks import architectures
from tilepad.errors import ArgumentTypeError, MissingExtraError, ModelError

SMALL = tp.Target.mk2(tiles_per_ipu=4)


def run(model, **inputs):
    result = tp.run(model.graph, {model.inputs[name]: x.numpy() for name, x in inputs.items()})
    return {name: result[y] for name, y in model.outputs.items()}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)

    def forward(self, x):
        return x + nn.functional.dropout(self.norm(self.conv(x)), 0.5, self.training)


def network():
    blocks = nn.Sequential(Block(), Block())
    return nn.Sequential(collections.OrderedDict(blocks=blocks, fc=nn.Linear(6, 3)))


def test_it_loads_for_inference_and_leaves_no_trace(tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    net, x = network(), torch.randn(2, 4, 6, 6)
    net(x)  # So that the running statistics are not 0 and 1.
    net.blocks[1].norm.eval()
    before = copy.deepcopy(net)
    model = tilepad.torch.load(net, torch.zeros_like(x), SMALL)

    assert [part.training for part in net.modules()] == [p.training for p in before.modules()]
    torch.testing.assert_close(net.state_dict(), before.state_dict(), rtol=0, atol=0)
    logged = [record for record in caplog.records if record.levelno > logging.DEBUG]
    assert (*capfd.readouterr(), logged, list(tmp_path.iterdir())) == ("", "", [], [])
    assert logging.getLogger().isEnabledFor(logging.WARNING)
    np.testing.assert_allclose(run(model, input=x)["output"], before.eval()(x).detach(), atol=1e-5)
    assert model.op_types["blocks.1.conv/Conv"] == "Conv"
    assert model.summary().cycles_by_module.keys() >= {"blocks.*.conv", "blocks.*", "fc"}


def test_a_module_on_the_meta_device_costs_as_a_real_one():
    class Mlp(nn.Sequential):
        def __init__(self):
            super().__init__(nn.LayerNorm(8), nn.Linear(8, 8), nn.LayerNorm(8))

    options = {"dtype": "float16", "partials": "float16", "memory_share": 0.3}
    real = tilepad.torch.load(Mlp(), torch.zeros(2, 5, 8), SMALL, **options)
    with torch.device("meta"):
        meta = tilepad.torch.load(Mlp(), torch.zeros(2, 5, 8), SMALL, **options)
    assert (real.graph.partials, real.graph.memory_share) == ("float16", 0.3)
    assert {"0.weight", "2.weight"} <= {tensor.name for tensor in real.graph.tensors}
    assert tp.simulate(meta.graph).cycles == tp.simulate(real.graph).cycles


def language_model(small):
    """It returns a cache beside its logits."""
    config = architectures.gpt2(small)[0].config
    config.use_cache = True
    return transformers.GPT2LMHeadModel(config), architectures.tokens(config, 2, 6)


@pytest.mark.parametrize("architecture", [language_model, architectures.swin])
def test_hugging_face_models_match(architecture):
    torch.manual_seed(0)
    net, inputs = architecture(small=True)
    found = run(tilepad.torch.load(net, inputs, SMALL), **inputs)
    expected = {name: y for name, y in net.eval()(**inputs).items() if torch.is_tensor(y)}
    assert list(found) == list(expected)
    for name, y in expected.items():
        np.testing.assert_allclose(found[name], y.detach(), atol=1e-5)


def test_a_lazy_module_is_refused_and_stays_lazy():
    net = nn.LazyLinear(2)
    with pytest.raises(ModelError, match="call it once first"):
        tilepad.torch.load(net, torch.ones(1, 3))
    assert net.has_uninitialized_params()


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    cache: object


Pair = collections.namedtuple("Pair", ["low", "high"])


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.relu = nn.Parameter(torch.tensor([1.0, 2, 3]))  # An input has this name too.

    def forward(self, relu, pair, scale=1, unused=None, **more):
        y = torch.relu(relu - pair[0]) * scale + self.relu
        rest = Pair(pair[1], more.get("extra", y) * 2)
        return {"relu": y, "again": [y, None], "scores": Scores(-y, object()), "pair": rest}


@pytest.mark.parametrize("by_keyword", [False, True])
def test_inputs_and_outputs_have_their_own_names(by_keyword):
    same = torch.zeros(3)
    keywords = {"extra": same, "scale": 3, "pair": (same, same), "unused": same, "relu": same}
    example = keywords if by_keyword else (same, [same, same], 3, same)
    model = tilepad.torch.load(Mixed(), example, SMALL)
    names = ["relu", "pair.0", "pair.1", "unused"]
    assert list(model.inputs) == ([*names, "extra"] if by_keyword else names)

    torch.manual_seed(0)
    given = {name: torch.randn(3) for name in model.inputs}
    more = {"extra": given["extra"]} if by_keyword else {}
    with torch.no_grad():
        wanted = Mixed()(given["relu"], (given["pair.0"], given["pair.1"]), 3, **more)
    y, (low, high) = wanted["relu"], wanted["pair"]
    expected = {"relu": y, "again.0": y, "scores.best": -y, "pair.low": low, "pair.high": high}
    found = run(model, **given)
    assert list(found) == list(expected)
    np.testing.assert_allclose([*found.values()], [*expected.values()], atol=1e-6)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_a_tuple_of_outputs_is_numbered():
    net, x = Applying(lambda x: x.chunk(2)), torch.arange(4.0)
    found = run(tilepad.torch.load(net, x, SMALL), x=x)
    assert {name: y.tolist() for name, y in found.items()} == {
        "output.0": [0, 1],
        "output.1": [2, 3],
    }


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "data-dependent"),
        (lambda x: x.view(5), "invalid for input of size 4"),
        (lambda x: None, "returns no tensors"),
    ],
)
def test_a_failed_export_says_why_in_one_line(function, words, capfd):
    net = Applying(function)
    with pytest.raises(ModelError, match=f"^PyTorch cannot export this Applying. .*{words}.*\\Z"):
        tilepad.torch.load(net, torch.ones(4))
    assert net.training
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("module", "example", "words"),
    [
        (torch.relu, torch.ones(1), "expected a torch.nn.Module"),
        (nn.ReLU(), np.ones(1), "'input' is a ndarray"),
        (nn.ReLU(), {"x": torch.ones(1)}, "do not suit ReLU.forward"),
        (nn.ReLU(), (torch.ones(1),) * 2, "too many positional"),
    ],
)
def test_bad_arguments_are_refused(module, example, words):
    with pytest.raises(ArgumentTypeError, match=words):
        tilepad.torch.load(module, example)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "c600"}, "needs a target"),
        ({"dtype": "int8"}, "must be one too"),
        ({"partials": "int8"}, "float16 or float32"),
        ({"memory_share": 60}, "at most 1"),
        ({"fuse": "no"}, "True or False"),
        ({"fused": True}, "unexpected keyword"),
    ],
)
def test_options_are_checked_before_the_export(options, words):
    with pytest.raises((tp.TilepadError, TypeError), match=words):
        tilepad.torch.load(Applying(lambda x: None), torch.ones(1), **options)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_module_is_refused():
    net, x = nn.Linear(4, 4), torch.ones(2, 4)
    for scripted in (
        torch.jit.script(net),
        torch.jit.trace(net, x),
        nn.Sequential(torch.jit.script(net)),
    ):
        with pytest.raises(ModelError, match="scripted and traced modules are not supported"):
            tilepad.torch.load(scripted, x)


def test_a_mask_may_choose_what_is_assigned_and_not_what_is_read():
    def cleared(x):
        x = x.clone()
        x[x > 1] = 0
        return x

    x = torch.arange(4.0)
    found = run(tilepad.torch.load(Applying(cleared), x, SMALL), x=x)
    assert found["output"].tolist() == [0, 1, 0, 0]
    with pytest.raises(ModelError, match=r"torch\.where.*masked_fill"):
        tilepad.torch.load(Applying(lambda x: x[x > 1].sum()), x, SMALL)


def test_a_missing_exporter_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(MissingExtraError, match=r"onnxscript.*\[torch\]"):
        tilepad.torch.load(nn.ReLU(), torch.ones(1))


def test_importing_loads_no_exporter():
    command = [sys.executable, "-c", "import sys, tilepad.torch; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True).split()
    assert {"onnx", "onnxscript", "torch._dynamo"}.isdisjoint(loaded)
