"""Each way of capturing a function, as `capture(function, example) -> captured function`."""

import io
import warnings
from functools import partial

import onnxruntime
import torch
from torch.fx.experimental.proxy_tensor import make_fx


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def compiled(function, example, dynamic=False):
    torch.compiler.reset()
    captured = torch.compile(function, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    captured(example.clone().requires_grad_(example.is_floating_point()))
    return captured


def every_axis(example):
    return [dict.fromkeys(range(example.ndim), torch.export.Dim.AUTO)]


def exported(function, example, strict, dynamic=False):
    shapes = every_axis(example) if dynamic else None
    module = Module(function)
    return torch.export.export(module, (example,), dynamic_shapes=shapes, strict=strict).module()


def by_make_fx(function, example, mode):
    return make_fx(lambda x: function(x), tracing_mode=mode)(example)


def traced(function, example):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return torch.jit.trace(Module(function), example)


def in_onnx_runtime(function, example, dynamo, dynamic=False):
    module, file = Module(function).eval(), io.BytesIO()
    with warnings.catch_warnings():  # The exporters' own; a TracerWarning is still an error.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", FutureWarning)
        warnings.filterwarnings("ignore", "Constant folding|Exporting aten::index")
        if dynamo:
            shapes = every_axis(example) if dynamic else None
            program = torch.onnx.export(module, (example,), dynamic_shapes=shapes, verbose=False)
            file.write(program.model_proto.SerializeToString())
        else:
            axes = {"x": {axis: f"n{axis}" for axis in range(example.ndim)}} if dynamic else None
            torch.onnx.export(
                module, (example,), file, input_names=["x"], dynamic_axes=axes, dynamo=False
            )
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda x: torch.from_numpy(session.run(None, {"x": x.detach().numpy()})[0])


FIXED = {
    "compile": compiled,
    "export": partial(exported, strict=False),
    "strict export": partial(exported, strict=True),
    "make_fx": partial(by_make_fx, mode="real"),
    "fake make_fx": partial(by_make_fx, mode="fake"),
    "pre-dispatch make_fx": lambda f, example: make_fx(lambda x: f(x), pre_dispatch=True)(example),
    "functionalize": lambda function, _: torch.func.functionalize(function),
    "ONNX by tracing": partial(in_onnx_runtime, dynamo=False),
    "ONNX by export": partial(in_onnx_runtime, dynamo=True),
}
DYNAMIC = {
    "dynamic compile": partial(compiled, dynamic=True),
    "dynamic export": partial(exported, strict=False, dynamic=True),
    "dynamic strict export": partial(exported, strict=True, dynamic=True),
    "symbolic make_fx": partial(by_make_fx, mode="symbolic"),
    "jit.trace": traced,
    "dynamic ONNX by tracing": partial(in_onnx_runtime, dynamo=False, dynamic=True),
    "dynamic ONNX by export": partial(in_onnx_runtime, dynamo=True, dynamic=True),
}
