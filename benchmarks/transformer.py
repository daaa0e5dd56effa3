"""A GPT-like transformer as an ONNX model whose weights are external data that is not there."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


def transformer(layers=24, width=2048, heads=16, words=50_257, tokens=128, batch=1):
    """At these sizes it has 1.3 billion float16 weights. It gives the last layer's features."""
    nodes, constants = [], []

    def node(op_type, *inputs, **attributes):
        name = f"{op_type}_{len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(array):
        constants.append(numpy_helper.from_array(array, f"constant_{len(constants)}"))
        return constants[-1].name

    def weights(*shape):
        name = f"weights_{len(constants)}"
        tensor = TensorProto(name=name, dims=shape, data_type=TensorProto.FLOAT16)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="absent.data")
        constants.append(tensor)
        return name

    def dense(x, inputs, outputs):
        return node("Add", node("MatMul", x, weights(inputs, outputs)), weights(outputs))

    def norm(x):
        return node("LayerNormalization", x, weights(width), weights(width))

    def by_head(x, order):
        heads_apart = node("Reshape", x, constant(np.int64([batch, tokens, heads, -1])))
        return node("Transpose", heads_apart, perm=order)

    mask = constant(np.triu(np.full((tokens, tokens), -1e4, "float16"), 1))
    scale = constant(np.float16((width // heads) ** -0.5))
    x = node("Add", node("Gather", weights(words, width), "ids"), weights(tokens, width))
    for _ in range(layers):
        y, orders = norm(x), ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        queries, keys, values = (by_head(dense(y, width, width), order) for order in orders)
        scores = node("Add", node("Mul", node("MatMul", queries, keys), scale), mask)
        y = node("Transpose", node("MatMul", node("Softmax", scores), values), perm=[0, 2, 1, 3])
        y = node("Reshape", y, constant(np.int64([batch, tokens, width])))
        x = node("Add", x, dense(y, width, width))
        y = node("Gelu", dense(norm(x), width, 4 * width))
        x = node("Add", x, dense(y, 4 * width, width))
    ids = helper.make_tensor_value_info("ids", TensorProto.INT32, [batch, tokens])
    features = helper.make_tensor_value_info(norm(x), TensorProto.FLOAT16, [batch, tokens, width])
    graph = helper.make_graph(nodes, "transformer", [ids], [features], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
