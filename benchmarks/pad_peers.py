"""Other libraries' pads, each as a call with nothing left to set up. None where one cannot."""

from functools import partial

import flatbuffers
import numpy as np
import onnx
import onnxruntime
import torch
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter

from tilepad.host import unsafe
from tilepad.host.threads import pool
from tilepad.host.unsafe import move, words_at
from tilepad.jit import outline

TORCH_MODES = {"edge": "replicate", "wrap": "circular"}


def plain_copies(source, target):
    """Two copies on all threads: PyTorch's, and `memcpy` on tilepad's threads, with no checks."""
    table = np.array([unsafe.code_of(_copy_part), source.nbytes])
    return [
        partial(torch.from_numpy(target).copy_, torch.from_numpy(source)),
        partial(pool.launcher(source.nbytes), table, source, target),
    ]


@outline
def _copy_part(table, source, target, part, parts):
    size = words_at(table)[1]
    start, stop = size * part // parts, size * (part + 1) // parts
    move(target, start, source, start, stop - start)


def torch_arguments(widths, mode):
    first = next(axis for axis, pair in enumerate(widths) if any(pair))
    return [width for pair in widths[first:][::-1] for width in pair], TORCH_MODES.get(mode, mode)


def torch_input(x, widths):
    """PyTorch pads only trailing axes, and wants leading ones: give it the layout it can take."""
    if not any(widths[-1]):
        x, widths = np.moveaxis(x, -1, 1), (widths[0], widths[-1], *widths[1:-1])
    if any(widths[0]):
        x, widths = x[None], ((0, 0), *widths)
    return torch.from_numpy(x), widths


def torch_pad(x, widths, mode):
    tensor, widths = torch_input(x, widths)
    call = partial(torch.nn.functional.pad, tensor, *torch_arguments(widths, mode))
    return None if mode == "symmetric" else call


def onnx_pad(x, widths, mode, threads):
    if mode == "symmetric":
        return None
    kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Pad", ["x", "pads"], ["y"], mode=mode)],
        "pad",
        [onnx.helper.make_tensor_value_info("x", kind, x.shape)],
        [onnx.helper.make_tensor_value_info("y", kind, None)],
        [onnx.numpy_helper.from_array(np.array(widths).T.ravel(), "pads")],
    )
    opsets = [onnx.helper.make_opsetid("", 19)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, None, {"x": x})


def xnnpack_pad(x, widths, threads):
    """An interpreter whose one op, a float32 constant pad, XNNPACK has taken over."""
    pads = np.array(widths, np.int32)
    shapes = [x.shape, pads.shape, x.shape + pads.sum(axis=1)]
    kinds = [tflite.TensorType.FLOAT32, tflite.TensorType.INT32, tflite.TensorType.FLOAT32]
    tensors = [
        tflite.TensorT(shape=list(shape), type=kind, buffer=int(i == 1), name=str(i))
        for i, (shape, kind) in enumerate(zip(shapes, kinds, strict=True))
    ]
    op, code = tflite.OperatorT(inputs=[0, 1], outputs=[2]), tflite.BuiltinOperator.PAD
    model = tflite.ModelT(
        version=3,
        operatorCodes=[tflite.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)],
        subgraphs=[tflite.SubGraphT(tensors=tensors, inputs=[0], outputs=[2], operators=[op])],
        buffers=[tflite.BufferT(), tflite.BufferT(data=pads.ravel().view(np.uint8))],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(model_content=bytes(builder.Output()), num_threads=threads)
    interpreter.allocate_tensors()
    assert interpreter._get_ops_details()[-1]["op_name"] == "DELEGATE"
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    np.testing.assert_array_equal(interpreter.get_tensor(2), np.pad(x, widths))
    return interpreter
