"""Random valid nodes of every supported op.

Each generator takes a `Draw` and returns the node's inputs, with None for one that is left out, and
its attributes. A comment says where one stays clear of what ONNX Runtime refuses or gets wrong.
"""

import math

import attrs
import numpy as np
import onnx
from onnx import helper

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TARGET_TYPES = ["bool", *INTEGERS, "float16", "float32"]
GENERATORS = {}


@attrs.define
class Draw:
    rng: np.random.Generator
    op: str
    opset: int
    dtype: np.dtype = None
    outputs: list = attrs.field(factory=lambda: ["y"])

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, low, high, count):
        return [self.number(low, high) for _ in range(count)]

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def type_of_input(self, i, among=TARGET_TYPES):
        schema = onnx.defs.get_schema(self.op, self.opset)
        allowed = schema.inputs[min(i, len(schema.inputs) - 1)].types
        codes = {name: helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in among}
        spell = onnx.TensorProto.DataType.Name
        return np.dtype(
            self.pick([n for n in among if f"tensor({spell(codes[n]).lower()})" in allowed])
        )

    def shape(self, least_rank=0, most_rank=4, empty=0.1):
        shape = self.numbers(1, 4, self.number(least_rank, most_rank))
        if shape and self.chance(empty):
            shape[self.rng.integers(len(shape))] = 0
        return shape

    def batch(self):
        return 0 if self.chance(0.1) else self.number(1, 2)

    def part_of(self, shape):
        """A shape that broadcasts to `shape`."""
        return [1 if self.chance(0.3) else n for n in shape[self.number(0, len(shape)) :]]

    def array(self, shape, dtype=None, low=-4, high=4):
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if dtype.kind == "f":
            return np.array(self.rng.uniform(low, high, shape), dtype)
        low, high = (
            (0, 1) if dtype.kind == "b" else (max(low, 0) if dtype.kind == "u" else low, high)
        )
        return np.array(self.rng.integers(math.ceil(low), high + 1, shape), dtype)

    def axis(self, rank):
        return self.spelt(self.number(0, rank - 1), rank)

    def axes(self, rank, least=0):
        return [
            self.spelt(int(a), rank) for a in self.rng.permutation(rank)[: self.number(least, rank)]
        ]

    def spelt(self, axis, rank):
        return axis - rank if self.opset >= 11 and self.chance() else axis

    def maybe(self, value):
        return value if self.chance() else None

    def some(self, **attributes):
        """Those that this opset has, each left to its default now and then."""
        known = onnx.defs.get_schema(self.op, self.opset).attributes
        return {n: value for n, value in attributes.items() if n in known and self.chance(0.7)}

    def real(self, low=0.1, high=2.0):
        return float(self.rng.uniform(low, high))


def generates(*ops):
    def add(generator):
        GENERATORS.update(dict.fromkeys(ops, generator))
        return generator

    return add


def longs(values):
    return None if values is None else np.array(values, np.int64)


def moved(draw, since, x, **setting):
    """A list that was an attribute until the opset `since`, and is then the second input."""
    ((name, values),) = setting.items()
    if draw.opset >= since:
        return [x, longs(values)], {}
    return [x], {name: values} if values else {}


@generates("Abs", "Erf", "Exp", "HardSwish", "Identity", "Neg", "Reciprocal", "Relu", "Sigmoid")
@generates("Softplus", "Tanh", "Elu", "LeakyRelu", "HardSigmoid", "Gelu", "Log", "Sqrt")
@generates("BitwiseNot", "Ceil", "Cos", "Floor", "Not", "Sign", "Sin")
def unary(draw):
    if draw.op == "Erf" and draw.dtype.kind != "f":  # Allowed by mistake, until opset 13.
        draw.dtype = np.dtype("float32")
    approximate = draw.pick(["none", "tanh"])
    attributes = draw.some(alpha=draw.real(-1), beta=draw.real(-1), approximate=approximate)
    return [draw.array(draw.shape())], attributes


@generates("IsInf", "IsNaN", "Round")
def special_values(draw):
    x = draw.rng.choice([np.nan, np.inf, -np.inf, 0, 0.5, 1.5, -2.5, 2.7], draw.shape())
    flags = draw.some(detect_negative=draw.number(0, 1), detect_positive=draw.number(0, 1))
    return [np.array(x, draw.dtype)], flags


@generates("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def comparison(draw):
    shape = draw.shape()
    return [draw.array(draw.part_of(shape), "int8").astype(draw.dtype) for _ in "ab"], {}


@generates("Where")
def where(draw):
    shape = draw.shape()
    return [draw.array(draw.part_of(shape), t) for t in (bool, draw.dtype, draw.dtype)], {}


@generates("BitShift")
def bit_shift(draw):
    shape = draw.shape()
    inputs = [draw.array(draw.part_of(shape), low=0, high=high) for high in (15, 3)]
    return inputs, {"direction": draw.pick(["LEFT", "RIGHT"])}


@generates("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "Mod")
@generates("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
def broadcasting(draw):
    shape, count = (
        draw.shape(),
        draw.number(1, 4) if draw.op in ("Max", "Mean", "Min", "Sum") else 2,
    )
    high = 100 if draw.dtype.kind in "iu" else 4  # So that narrow integers wrap round.
    inputs = [draw.array(draw.part_of(shape), low=-high, high=high) for _ in range(count)]
    if draw.op in ("Div", "Mod"):
        inputs[1][inputs[1] == 0] = 3
    if draw.op == "Mod":
        return inputs, {"fmod": 1} if draw.dtype.kind == "f" else draw.some(fmod=draw.number(0, 1))
    return inputs, {}


@generates("Pow")
def power(draw):
    shape, other = draw.shape(), draw.type_of_input(1) if draw.opset >= 12 else draw.dtype
    if draw.dtype.kind == "f":
        return [draw.array(draw.part_of(shape), t, -3, 3) for t in (draw.dtype, other)], {}
    base = draw.array(draw.part_of(shape), low=-3 if other.kind != "f" else 1, high=3)
    base[base == 0] = 2
    return [base, draw.array(draw.part_of(shape), other, -3, 19)], {}


@generates("PRelu")
def prelu(draw):
    shape = draw.shape()
    return [draw.array(shape), draw.array(draw.part_of(shape))], {}


@generates("Clip")
def clip(draw):
    x = draw.array(draw.shape())
    if draw.dtype == "float32" and x.size:
        x.flat[0] = draw.pick([np.inf, -np.inf, 0])
    if draw.opset < 11:
        return [x], draw.some(min=draw.real(-3, 0), max=draw.real(0, 3))
    return [x, draw.maybe(draw.array([])), draw.maybe(draw.array([]))], {}


@generates("Cast")
def cast(draw):
    to = np.dtype(draw.pick([*TARGET_TYPES, "float64"]))
    low = 0 if draw.dtype.kind == "f" and to.kind == "u" else -100  # Or else it is undefined.
    attributes = {
        "to": helper.np_dtype_to_tensor_dtype(to),
        **draw.some(saturate=1),
    }
    return [draw.array(draw.shape(), low=low, high=100)], attributes


@generates("MatMul")
def matmul(draw):
    batch, (rows, inner, columns) = draw.shape(0, 2, empty=0), draw.shape(3, 3)
    a = [inner] if draw.chance(0.2) else [*draw.part_of(batch), rows, inner]
    b = [inner] if draw.chance(0.2) else [*draw.part_of(batch), inner, columns]
    return [draw.array(a), draw.array(b)], {}


@generates("Gemm")
def gemm(draw):
    rows, inner, columns = draw.shape(3, 3)
    factors = [draw.real(-2) if draw.dtype.kind == "f" else float(draw.number(0, 3)) for _ in "ab"]
    flips = draw.numbers(0, 1, 2)
    attributes = draw.some(alpha=factors[0], beta=factors[1], transA=flips[0], transB=flips[1])
    a = draw.array([inner, rows] if attributes.get("transA") else [rows, inner])
    b = draw.array([columns, inner] if attributes.get("transB") else [inner, columns])
    c = draw.array(draw.part_of([rows, columns]))
    return [a, b, c if draw.opset < 11 else draw.maybe(c)], attributes


@generates("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def reduce(draw):
    # A mean of nothing is undefined, and ONNX Runtime has no maximum of no bools or uint64s.
    shape = draw.shape(empty=0.1 * (draw.op != "ReduceMean" and draw.dtype not in (bool, "uint64")))
    since = 13 if draw.op == "ReduceSum" else 18
    axes = draw.maybe(draw.axes(len(shape)))
    x = draw.array(shape, low=-1.2, high=1.2) if draw.op == "ReduceProd" else draw.array(shape)
    inputs, attributes = moved(draw, since, x, axes=axes)
    flags = draw.some(keepdims=draw.number(0, 1), noop_with_empty_axes=draw.number(0, 1))
    return inputs, attributes | flags


@generates("ReduceLogSumExp")
def log_sum_exp(draw):
    shape = draw.shape(1, empty=0)
    x = draw.array(shape)
    x = abs(x) if x.dtype.kind == "i" else x  # ONNX Runtime rounds down, and ONNX towards zero.
    inputs, attributes = moved(draw, 18, x, axes=draw.axes(len(shape)))
    return inputs, attributes | draw.some(keepdims=draw.number(0, 1))


@generates("ArgMax", "ArgMin")
def arg_extreme(draw):
    shape, flags = draw.shape(1, empty=0), draw.numbers(0, 1, 2)
    attributes = draw.some(
        axis=draw.axis(len(shape)), keepdims=flags[0], select_last_index=flags[1]
    )
    return [
        draw.array(shape, "int8", 0, 3).astype(draw.dtype)
    ], attributes  # So that there are ties.


@generates("CumSum")
def cumsum(draw):
    shape = draw.shape(1)
    axis = np.array(draw.axis(len(shape)), draw.pick(["int32", "int64"]))
    flags = draw.some(exclusive=draw.number(0, 1), reverse=draw.number(0, 1))
    return [draw.array(shape), axis], flags


def indices_into(draw, length, shape, dtype=None):
    """Some are negative, and some repeat along axes."""
    dtype = dtype or draw.pick(["int32", "int64"])
    indices = draw.array(
        draw.part_of(shape) if draw.chance() else shape, dtype, -length, length - 1
    )
    return np.broadcast_to(indices, shape).copy()


@generates("Gather")
def gather(draw):
    shape = draw.shape(1, empty=0)
    attributes = draw.some(axis=draw.axis(len(shape)))
    indices = indices_into(draw, shape[attributes.get("axis", 0)], draw.shape(0, 2))
    return [draw.array(shape), indices], attributes


@generates("GatherElements")
def gather_elements(draw):
    shape = draw.shape(1, empty=0)
    attributes = draw.some(axis=draw.axis(len(shape)))
    axis, lengths = attributes.get("axis", 0), [draw.pick([n, n, draw.number(1, n)]) for n in shape]
    lengths[axis] = draw.number(1, 5)
    return [draw.array(shape), indices_into(draw, shape[axis], lengths)], attributes


@generates("GatherND")
def gather_nd(draw):
    shape = draw.shape(1, empty=0)
    attributes = draw.some(batch_dims=draw.number(0, len(shape) - 1))
    batch = attributes.get("batch_dims", 0)
    places, lengths = (
        shape[:batch] + draw.shape(0, 2),
        shape[batch : draw.number(batch + 1, len(shape))],
    )
    indices = np.stack([indices_into(draw, n, places, "int64") for n in lengths], -1)
    return [draw.array(shape), indices], attributes


def reduction_of(draw):
    """ONNX Runtime has none for float16, and only the later opsets have the last two."""
    words = ["none", "add", "mul", "max", "min"][: 5 if draw.opset >= 18 else 3]
    return {} if draw.dtype in (bool, "float16") else draw.some(reduction=draw.pick(words))


@generates("Scatter", "ScatterElements")
def scatter_elements(draw):
    (x, indices), attributes = gather_elements(draw)
    return [x, indices, draw.array(indices.shape)], attributes | reduction_of(draw)


@generates("ScatterND")
def scatter_nd(draw):
    shape, places = draw.shape(1, empty=0), draw.shape(0, 2)
    count = draw.number(1, len(shape))
    indices = np.stack([indices_into(draw, n, places, "int64") for n in shape[:count]], -1)
    return [draw.array(shape), indices, draw.array(places + shape[count:])], reduction_of(draw)


@generates("OneHot")
def one_hot(draw):  # ONNX Runtime has few mixtures of types.
    shape, depth = draw.shape(1), draw.number(1, 5)
    indices = draw.array(shape, "int64", -6 * (draw.opset >= 11), 6)
    values = draw.array([2], draw.pick(["int64", "float32"]))
    return [indices, longs(depth), values], draw.some(axis=draw.axis(len(shape) + 1))


@generates("TopK")
def top_k(draw):
    shape = draw.shape(1, empty=0)
    attributes = draw.some(axis=draw.axis(len(shape)), largest=draw.number(0, 1), sorted=1)
    x = draw.array(shape, "int8", 0, 3).astype(draw.dtype)  # So that there are ties.
    if draw.dtype.kind == "f":
        x[x == 0], x[x == 3] = -np.inf, np.inf
    draw.outputs, k = ["y", "indices"], draw.number(1, shape[attributes.get("axis", -1)])
    return ([x, longs([k])], attributes) if draw.opset >= 10 else ([x], attributes | {"k": k})


EQUATIONS = "ij,jk ij->ji ii->i ii ij->j i,i i,j->ji bhqd,bhkd->bhqk bqc,bchw->bqhw ...ij,...jk"
EQUATIONS += " ij,jk,kl->li a...b,b->...a ijk,kl->i iij,jk->ik ...i,...i->...i jI,Ia"


@generates("Einsum")
def einsum(draw):
    equation, batch = draw.pick(EQUATIONS.split()), draw.shape(1, 2, empty=0)
    lengths = {letter: [draw.number(1, 4)] for letter in equation}
    inputs = []
    for term in equation.partition("->")[0].replace("...", ".").split(","):
        lengths["."] = [draw.pick([1, n]) for n in batch]
        inputs.append(draw.array([n for letter in term for n in lengths[letter]], low=-1, high=1))
    return inputs, {"equation": equation}


@generates("QuantizeLinear", "DequantizeLinear")
def quantization(draw):
    shape, attributes, each = draw.shape(2, empty=0), {}, []
    draw.opset = min(draw.opset, 27)  # ONNX Runtime has none that is newer.
    if draw.opset >= 13 and draw.chance(0.7):
        attributes = draw.some(axis=draw.axis(len(shape)))
        attributes |= draw.some(block_size=draw.pick([0, 2, 3]))
        axis, block = attributes.get("axis", 1), attributes.get("block_size")
        shape[axis] += 3
        each = [*shape] if block else [shape[axis]]
        each[axis if block else 0] = -(-shape[axis] // (block or 1))
    whole = draw.pick(["int8", "uint8", "int16", "uint16"][: 4 if draw.opset >= 21 else 2])
    scale, zero = draw.array(each, "float32", 0.01, 0.1), draw.array(each, whole, -9, 9)
    x = draw.array(shape, "float32" if draw.op == "QuantizeLinear" else whole, -9, 9)
    return [x, scale, draw.maybe(zero)], attributes


@generates("Attention")
def attention(draw):
    draw.opset = min(draw.opset, 24)  # ONNX Runtime has no windows; ONNX's own tests have.
    batch, shared, size, width = draw.numbers(1, 3, 4)
    heads, queries, past = shared * draw.number(1, 2), draw.number(1, 4), draw.number(0, 2)
    attributes = draw.some(is_causal=draw.number(0, 1), scale=draw.real(), softcap=draw.real(1, 3))
    keys = queries if attributes.get("is_causal") else draw.number(1, 4)
    shapes = [heads, queries, size], [shared, keys, size], [shared, keys, width]
    inputs = [draw.array([batch, *shape], low=-1, high=1) for shape in shapes]
    if draw.chance():
        inputs = [x.transpose(0, 2, 1, 3).reshape(batch, x.shape[2], -1) for x in inputs]
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared}
    mask = draw.array(
        [*draw.part_of([batch, heads]), queries, past + keys], draw.pick([bool, None])
    )
    inputs.append(draw.maybe(mask))
    if past:
        inputs += [draw.array([batch, shared, past, n], low=-1, high=1) for n in (size, width)]
        draw.outputs = ["y", "keys", "values"]
    return inputs, attributes


@generates("CastLike")
def cast_like(draw):
    return [draw.array(draw.shape(), low=0), draw.array(draw.shape(), draw.pick(TARGET_TYPES))], {}


@generates("Trilu")
def trilu(draw):
    k = draw.maybe(longs(draw.number(-5, 5)))
    return [draw.array(draw.shape(2)), k], draw.some(upper=draw.number(0, 1))


@generates("Range")
def arange(draw):
    steps = [-3, -1, 1, 2] + [0.75, -0.5] * (draw.dtype.kind == "f")
    numbers = *draw.numbers(-9, 9, 2), draw.pick(steps)
    return [np.array(number, draw.dtype) for number in numbers], {}


@generates("Tile")
def tile(draw):
    shape = draw.shape(1)
    return [draw.array(shape), longs(draw.numbers(0 + draw.chance(0.9), 3, len(shape)))], {}


@generates("SpaceToDepth")
def space_to_depth(draw):
    (batch, channels, height, width), size = draw.shape(4), draw.number(1, 3)
    x = draw.array([batch, channels, height * size, width * size])
    return [x], {"blocksize": size} | draw.some(mode=draw.pick(["DCR", "CRD"]))


@generates("LogSoftmax", "Softmax")
def softmax(draw):
    attributes = draw.some(axis=None)
    shape = draw.shape(1 if attributes or draw.opset >= 13 else 2)
    return [draw.array(shape)], {name: draw.axis(len(shape)) for name in attributes}


@generates("BatchNormalization", "InstanceNormalization")
def by_channel(draw):
    is_batch = draw.op == "BatchNormalization"
    shape = [draw.batch(), *draw.shape(1 if is_batch else 2, 3, empty=0)]
    gains = draw.type_of_input(1) if is_batch and draw.opset >= 15 else draw.dtype
    inputs = [draw.array(shape), draw.array(shape[1:2], gains), draw.array(shape[1:2], gains)]
    if is_batch:
        moments = draw.type_of_input(3) if draw.opset >= 14 else draw.dtype
        inputs += [draw.array(shape[1:2], moments), draw.array(shape[1:2], moments, low=0.5)]
    return inputs, draw.some(epsilon=draw.real(0.01), momentum=draw.real(0, 1), training_mode=0)


@generates("LayerNormalization")
def layer_norm(draw):
    shape = [draw.batch(), *draw.shape(1, 3, empty=0)]
    attributes = draw.some(axis=draw.spelt(draw.number(not shape[0], len(shape) - 1), len(shape)))
    attributes |= draw.some(epsilon=draw.real(0.01), stash_type=1)
    gain, bias = (
        draw.array(draw.pick([shape[attributes.get("axis", -1) :], draw.part_of(shape)]))
        for _ in "gb"
    )
    draw.outputs = draw.pick([["y"], ["y", "mean"], ["y", "", "inverse"], ["y", "mean", "inverse"]])
    return [draw.array(shape), gain, draw.maybe(bias)], attributes


@generates("RMSNormalization")
def rms_norm(draw):
    shape = draw.shape(1, empty=0)
    attributes = draw.some(axis=draw.axis(len(shape)), epsilon=draw.real(0.01), stash_type=1)
    return [draw.array(shape), draw.array(shape[attributes.get("axis", -1) :])], attributes


@generates("GroupNormalization")
def group_norm(draw):
    shape, groups = draw.shape(3, empty=0), draw.number(1, 3)
    shape[1] *= groups
    inputs = [draw.array(shape), draw.array(shape[1:2]), draw.array(shape[1:2])]
    return inputs, {"num_groups": groups} | draw.some(epsilon=draw.real(0.01))


@generates("LRN")
def lrn(draw):  # ONNX Runtime takes only odd sizes and four axes.
    attributes = draw.some(alpha=draw.real(), beta=draw.real(), bias=draw.real())
    shape = [draw.batch(), draw.number(1, 6), *draw.shape(2, 2, empty=0)]
    return [draw.array(shape)], attributes | {"size": draw.pick([1, 3, 5])}


@generates("Dropout")
def dropout(draw):
    x = draw.array(draw.shape())
    if draw.opset < 12:  # Until then, the mask outside training was undefined.
        return [x], draw.some(ratio=draw.real(0, 1))
    draw.outputs = draw.pick([["y"], ["y", ""], ["y", "mask"]])
    ratio = draw.array([], draw.type_of_input(1), 0, 0.9)
    return [x, draw.maybe(ratio), draw.maybe(np.array(False))], draw.some(seed=1)


@generates("Concat")
def concat(draw):
    shape = draw.shape(1)
    axis, inputs = draw.axis(len(shape)), []
    for _ in range(draw.number(1, 3)):
        shape[axis] = draw.number(0, 3)
        inputs.append(draw.array(shape))
    return inputs, {"axis": axis}


@generates("Split")
def split(draw):
    shape, count = draw.shape(1), draw.number(1, 3)
    attributes = draw.some(axis=draw.axis(len(shape)))
    draw.outputs = [f"y{i}" for i in range(count)]
    parts = draw.maybe(draw.numbers(0, 3, count))
    each = draw.number(1, 3)
    length = sum(parts) if parts else each * count
    if not parts and draw.opset >= 18:
        attributes["num_outputs"] = count
        length -= draw.number(0, min(each, count) - 1)
    shape[attributes.get("axis", 0)] = length
    inputs, more = moved(draw, 13, draw.array(shape), split=parts)
    return inputs, attributes | more


@generates("Slice")
def slicing(draw):
    shape = draw.shape(1)
    axes = draw.maybe(draw.axes(len(shape), 1))
    count = len(axes or shape)
    starts, ends = draw.numbers(-6, 6, count), draw.numbers(-6, 6, count)
    x = draw.array(shape)
    if draw.opset < 10:
        return [x], {"starts": starts, "ends": ends} | ({"axes": axes} if axes else {})
    steps = draw.maybe([draw.pick([-3, -2, -1, 1, 2, 3]) for _ in range(count)])
    kind = np.iinfo(draw.pick(["int32", "int64"]))
    if draw.chance():
        ends[0] = kind.min if steps and steps[0] < 0 else kind.max
    lists = starts, ends, axes, steps
    return [x, *(None if v is None else np.array(v, kind.dtype) for v in lists)], {}


@generates("Reshape")
def reshape(draw):
    shape, attributes = draw.shape(), draw.some(allowzero=draw.number(0, 1))
    new = [int(n) for n in draw.rng.permutation(shape)] + [1] * draw.number(0, 1)
    if len(new) > 1 and draw.chance():
        new[:2] = [new[0] * new[1]]
    if not attributes.get("allowzero"):  # Then a 0 copies a length.
        new = list(shape) if 0 in shape else new
        new = [0 if shape[i : i + 1] == [n] and draw.chance() else n for i, n in enumerate(new)]
    if new and 0 not in shape and draw.chance():
        new[draw.number(0, len(new) - 1)] = -1
    return [draw.array(shape), longs(new)], attributes


@generates("Flatten")
def flatten(draw):
    shape = draw.shape()
    axis = draw.number(-len(shape) if draw.opset >= 11 else 0, len(shape))
    return [draw.array(shape)], draw.some(axis=axis) if shape else {"axis": 0}


@generates("Transpose")
def transpose(draw):
    shape = draw.shape()
    return [draw.array(shape)], draw.some(
        perm=draw.rng.permutation(len(shape)).tolist()
    ) if shape else {}


@generates("DepthToSpace")
def depth_to_space(draw):
    shape, size = draw.shape(4), draw.number(1, 3)
    shape[1] *= size * size
    return [draw.array(shape)], {"blocksize": size} | draw.some(mode=draw.pick(["DCR", "CRD"]))


@generates("Squeeze")
def squeeze(draw):
    shape = draw.shape()
    axes = draw.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    return moved(draw, 13, draw.array(shape), axes=draw.maybe(axes or None))


@generates("Unsqueeze")
def unsqueeze(draw):
    rank = draw.number(1, 5)
    axes = draw.axes(rank, 1)
    return moved(draw, 13, draw.array(draw.shape(*[rank - len(axes)] * 2)), axes=axes)


@generates("Expand")
def expand(draw):
    shape = draw.shape()
    return [draw.array(draw.part_of(shape)), longs(draw.part_of(shape))], {}


@generates("Pad")
def pad(draw):
    attributes = draw.some(
        mode=draw.pick(["constant", "reflect", "edge", "wrap"][: 3 + (draw.opset >= 19)])
    )
    mode = attributes.get("mode", "constant")
    shape = draw.shape(1, empty=0.1 * (mode == "constant"))
    axes = draw.maybe(draw.axes(len(shape), 1)) if draw.opset >= 18 else None
    lows, highs = [], []
    for length in shape if axes is None else [shape[axis] for axis in axes]:
        crops = [draw.number(0, max(0, length - 1) // 2) * draw.chance(0.3) for _ in "lh"]
        most = length - sum(crops) - 1 if mode == "reflect" else 5  # ONNX Runtime reflects once.
        lows.append(-crops[0] or draw.number(0, most))
        highs.append(-crops[1] or draw.number(0, most))
    if draw.opset < 11:
        return [draw.array(shape)], attributes | {"pads": lows + highs} | draw.some(
            value=draw.real()
        )
    axes = None if axes is None else np.array(axes, draw.pick(["int32", "int64"]))
    inputs = [draw.array(shape), longs(lows + highs), draw.maybe(draw.array([])), axes]
    return inputs[: 3 + (draw.opset >= 18)], attributes


@generates("Resize", "Upsample")
def resize(draw):
    return (blending if draw.dtype == "float32" and draw.chance(0.7) else nearest)(draw)


def blending(draw):  # ONNX Runtime blends only along the last two axes.
    x = draw.array([*draw.numbers(1, 2, 2), *draw.numbers(4, 9, 2)])
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transforms += ["half_pixel_symmetric"] * (draw.opset >= 19)
    mode = draw.pick(["linear", "cubic"][: 1 + (draw.opset >= 11)])
    attributes = draw.some(coordinate_transformation_mode=draw.pick(transforms)) | {"mode": mode}
    if mode == "cubic":
        attributes |= draw.some(cubic_coeff_a=-0.5, exclude_outside=draw.number(0, 1))
    choices = [1.25, 1.5, 2, 3, draw.real(1.3, 3)] + [0.3, 0.5, 0.75] * (draw.op == "Resize")
    scales = np.float32([1, 1, draw.pick(choices), draw.pick(choices)])
    if draw.opset < 11:
        return [x, scales], attributes
    nothing = np.float32([]) if draw.opset < 13 else None
    sizes = longs([*x.shape[:2], *draw.numbers(1, 12, 2)])
    return [x, nothing, *draw.pick([[scales], [nothing, sizes]])], attributes


def nearest(draw):
    shape = [draw.batch(), *draw.numbers(1, 9, draw.number(0, 3))]
    transforms = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    transforms += ["half_pixel_symmetric"] * (draw.opset >= 19)
    attributes = draw.some(
        mode="nearest",
        coordinate_transformation_mode=draw.pick(transforms),
        nearest_mode=draw.pick(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        axes=draw.axes(len(shape), 1),
        cubic_coeff_a=-0.5,
        extrapolation_value=draw.real(),
    )
    lengths = [shape[axis] for axis in attributes.get("axes", range(len(shape)))]
    choices = [1, 1, 1.25, 1.5, 1.7, 2, 3, draw.real(1, 3)]
    choices += [0.3, 0.5, 0.6, 0.75, draw.real(0.2, 1)] * (draw.op == "Resize")
    x, scales = draw.array(shape, high=100), np.float32([draw.pick(choices) for _ in lengths])
    if np.array_equal(np.floor(scales * np.float32(lengths)), lengths):
        scales[:] = 1  # If no length changes, ONNX Runtime copies its input whatever the scales.
    if draw.opset < 11:
        return [x, scales], attributes
    nothing = np.float32([]) if draw.opset < 13 else None
    if draw.chance():
        return [x, nothing, scales], attributes
    if (
        0 not in lengths and min(attributes.get("axes", [0])) >= 0
    ):  # ONNX Runtime skips negative ones.
        attributes |= draw.some(
            keep_aspect_ratio_policy=draw.pick(["stretch", "not_larger", "not_smaller"])
        )
    return [x, nothing, nothing, longs([n and draw.number(1, 12) for n in lengths])], attributes


def window(draw):
    """A kernel, the lengths of an input that it fits, and the attributes that say how it slides."""
    rank = draw.number(1, 3)
    kernel = draw.numbers(1, 3, rank)
    attributes = draw.some(strides=draw.numbers(1, 3, rank), dilations=draw.numbers(1, 2, rank))
    auto = draw.pick(["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    attributes |= draw.some(auto_pad=auto)
    if attributes.get("auto_pad", "NOTSET") == "NOTSET":
        attributes |= draw.some(pads=[draw.number(0, k - 1) for k in kernel * 2])
    elif auto != "VALID":  # ONNX Runtime pads for these as if there were no dilation.
        attributes.pop("dilations", None)
    spans = [
        (k - 1) * d + 1
        for k, d in zip(kernel, attributes.get("dilations", [1] * rank), strict=True)
    ]
    return kernel, [span + draw.number(0, 4) for span in spans], attributes


@generates("MaxPool", "AveragePool")
def pool(draw):
    kernel, lengths, attributes = window(draw)
    attributes |= draw.some(count_include_pad=draw.number(0, 1), storage_order=draw.number(0, 1))
    if (
        attributes.get("auto_pad") != "VALID"
    ):  # Where ONNX Runtime rounds up, and the spec does not.
        attributes |= draw.some(ceil_mode=draw.number(0, 1))
    if attributes.get("auto_pad", "").startswith("SAME") and "strides" in attributes:
        attributes["strides"] = list(map(min, attributes["strides"], kernel))  # Or else it crops.
    if draw.op == "MaxPool":
        draw.outputs = draw.pick([["y"], ["y", ""]])
    return [draw.array([draw.batch(), draw.number(1, 3), *lengths])], attributes | {
        "kernel_shape": kernel
    }


@generates("GlobalMaxPool", "GlobalAveragePool")
def global_pool(draw):
    return [draw.array([draw.batch(), *draw.shape(2, 4, empty=0)])], {}


@generates("Conv", "ConvTranspose")
def conv(draw):
    kernel, lengths, attributes = window(draw)
    attributes |= draw.some(group=draw.number(1, 3), kernel_shape=kernel)
    groups, (inputs, outputs) = attributes.get("group", 1), draw.numbers(1, 3, 2)
    channels = [groups * outputs, inputs] if draw.op == "Conv" else [groups * inputs, outputs]
    x = draw.array([draw.batch(), groups * inputs, *lengths], low=-1, high=1)
    w, bias = draw.array([*channels, *kernel], low=-1, high=1), draw.array([groups * outputs])
    if draw.op == "ConvTranspose":
        strides, dilations = (
            np.array(attributes.get(n, [1] * len(kernel))) for n in ("strides", "dilations")
        )
        attributes |= draw.some(output_padding=[draw.number(0, s - 1) for s in strides])
        full = (np.array(lengths) - 1) * strides + (np.array(kernel) - 1) * dilations + 1
        is_same = attributes.get("auto_pad", "").startswith("SAME")
        # For SAME, ONNX Runtime gives too few outputs if the kernel is shorter than its stride.
        if (is_same and any(strides > kernel)) or ("pads" not in attributes and draw.chance(0.3)):
            lengths = (int(n) + draw.number(-3, s - 1) for n, s in zip(full, strides, strict=True))
            attributes["output_shape"] = [max(1, n) for n in lengths]
    return [x, w, draw.maybe(bias)], attributes
