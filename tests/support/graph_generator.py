"""`generate(seed)`: a model of 2 to 8 random operators that onnxruntime runs, and inputs on ezkl's grid.

It needs only numpy, onnx and onnxruntime, and knows nothing of what is done with the graphs.
"""

import random

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

F32, I64, BOOL = np.dtype("float32"), np.dtype("int64"), np.dtype("bool")
INTEGERS = [np.dtype(x) for x in "int64 int64 int64 int32 int32 int16 int8 uint8 uint16 uint32".split()]
SHAPES = [(), (1,), (3,), (4,), (4,), (1, 4), (2, 3), (2, 3), (3, 3), (3, 1), (2, 1, 3), (2, 2, 4)]
PLAIN = [0, 1, -1, 2, 3, -3, 0.5, -0.25, 1.5, 6, 7, 10, 0.1, 0.3, -2.7]
EXTREME = [1e-12, 1e-6, -1e-6, 1e-4, 1e-3, 255, 1000, -1e4, 65536, 2e7]
FILLS = [-1e4, -1e9, float(np.finfo(F32).min), -np.inf]
SMOOTH = "Sigmoid Tanh Exp Log Sqrt Erf Reciprocal Softplus Softsign Sin Cos Elu Selu HardSigmoid HardSwish Mish".split()
REDUCTIONS = "Sum Sum Mean Mean Max Max Min Prod L1 L2 SumSquare LogSumExp".split()


class Unfit(Exception):
    """The step does not suit the values at hand."""


def generate(seed):
    """The model and its feeds, in the order of its inputs."""
    rng = random.Random(seed)
    while True:
        graph, length = Graph(rng), rng.randint(2, 8)
        graph.last = graph.input(rng.choice([F32] * 12 + INTEGERS + [BOOL]), rng.choice(SHAPES))
        for _ in range(100):
            if len(graph.nodes) < length:
                graph.attempt(rng.choice(STEPS), most=8)
        if len(graph.nodes) >= 2 and all(np.isfinite(graph.values[y]).all() for y in graph.outputs()):
            return graph.finish()


def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def _model(*parts, **more):
    graph = helper.make_graph(*parts, **more)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)


class Graph:
    """Each node runs as it is added, so every value is known."""

    def __init__(self, rng):
        self.rng, self.values, self.last = rng, {}, None
        self.nodes, self.inputs, self.constants = [], [], []

    def attempt(self, step, most):
        counts = len(self.nodes), len(self.inputs), len(self.constants)
        computed = [*self.inputs[:1], *(y for node in self.nodes for y in node.output)]
        x = self.last if self.rng.random() < 0.85 else self.rng.choice(computed)
        try:
            y = step(self, x, self.values[x])
            need(len(self.nodes) <= most)
            self.last = y
        except Unfit:
            del self.nodes[counts[0] :], self.inputs[counts[1] :], self.constants[counts[2] :]

    def outputs(self):
        read = {x for node in self.nodes for x in node.input}
        return [y for node in self.nodes if read.isdisjoint(node.output) for y in node.output]

    def finish(self):
        read, outputs = {x for node in self.nodes for x in node.input}, self.outputs()
        inputs = [x for x in self.inputs if x in read]
        inner = [y for node in self.nodes for y in node.output if y not in outputs]
        constants = [numpy_helper.from_array(self.values[x], x) for x in self.constants if x in read]
        model = _model(
            self.nodes,
            "g",
            self._typed(inputs),
            self._typed(outputs),
            constants,
            value_info=self._typed(inner),
        )
        return model, {x: self.values[x] for x in inputs}

    def node(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.values) + index}" for index in range(outputs)]
        node, read = (
            helper.make_node(op_type, inputs, names, **attributes),
            list(dict.fromkeys(filter(None, inputs))),
        )
        alone = _model([node], "g", self._typed(read), [onnx.ValueInfoProto(name=name) for name in names])
        try:
            results = session(alone).run(None, {x: self.values[x] for x in read})
        except Exception as error:
            raise Unfit from error
        need(all(0 < y.size <= 64 for y in results))
        self.values.update(zip(names, results))
        self.nodes.append(node)
        return self.rng.choice(names)

    def input(self, kind, shape, pool=None):
        return self._add(self.inputs, "x", self._draw(kind, shape, pool or self._input_pool(kind)))

    def constant(self, kind, shape=(), pool=None):
        extremes = EXTREME if self.rng.random() < 0.25 else []
        return self._add(self.constants, "c", self._draw(kind, shape, pool or PLAIN + 3 * extremes))

    def integers(self, numbers):
        return self._add(self.constants, "c", np.array(numbers, I64))

    def partner(self, kind, shape):
        """An earlier value, a constant or a new input that broadcasts to the shape."""
        fitting = [(), shape, shape, shape[-1:], tuple(self.rng.choice([1, n]) for n in shape)]
        earlier = [
            x
            for x in [*self.inputs, *(y for node in self.nodes for y in node.output)]
            if self.values[x].dtype == kind and self.values[x].shape in fitting
        ]
        if earlier and self.rng.random() < 0.3:
            return self.rng.choice(earlier)
        return self.fresh(kind, self.rng.choice(fitting))

    def fresh(self, kind, shape, pool=None):
        return (self.constant if self.rng.random() < 0.6 else self.input)(kind, shape, pool)

    def indices(self, entries, shape, distinct=False):
        """Mostly an input. Distinct ones differ along the last axis."""
        if distinct:
            rows = [self.rng.sample(range(entries), shape[-1]) for _ in range(int(np.prod(shape[:-1])))]
            at = np.array(rows, I64).reshape(shape)
        else:
            at = self._draw(I64, shape, range(entries))
        if self.rng.random() < 0.4:
            at = np.asarray(at - self._draw(I64, shape, [0, entries]))
        return self._add(self.inputs, "x", at) if self.rng.random() < 0.8 else self.integers(at)

    def axis(self, value):
        need(value.ndim > 0)
        return self.rng.randrange(-value.ndim, value.ndim)

    def _input_pool(self, kind):
        few = [0, 0, 1, 2, 3, -1, -3, 6]  # ties, zeros and multiples
        if kind.kind != "f":
            return self.rng.choice([few, range(-9, 10), range(1, 13), [*few, 100, 127, 255, 256, -128, 1000]])
        spread = [round(self.rng.gauss(0, 1.5) * 64) / 64 for _ in range(12)]
        positive = [abs(x) + 0.25 for x in spread]
        return self.rng.choice([spread, spread, positive, [*few, 0.5, -1.5, 2.5], [*spread, 12, -20, 100]])

    def _draw(self, kind, shape, pool):
        if kind == BOOL:
            pool = [False, True]
        elif kind.kind != "f":
            pool = [x for x in pool if x == int(x) and np.iinfo(kind).min <= x <= np.iinfo(kind).max]
        return np.array(self.rng.choices(pool, k=int(np.prod(shape))), kind).reshape(shape)

    def _add(self, names, prefix, value):
        names.append(name := f"{prefix}{len(self.values)}")
        self.values[name] = value
        return name

    def _typed(self, names):
        kinds = {x: helper.np_dtype_to_tensor_dtype(self.values[x].dtype) for x in names}
        return [helper.make_tensor_value_info(x, kinds[x], self.values[x].shape) for x in names]


def need(condition):
    if not condition:
        raise Unfit


# A step takes the graph, a value's name and its elements, and returns the name of what it adds.


def smooth(g, x, value):
    return g.node(g.rng.choice(SMOOTH), x)


def piecewise(g, x, value):
    op_type = g.rng.choice("Abs Neg Relu Sign Floor Floor Ceil Round LeakyRelu".split())
    slope = {"alpha": g.rng.choice([0.01, 0.2, 1e-4])} if op_type == "LeakyRelu" else {}
    return g.node(op_type, x, **slope)


def arithmetic(g, x, value):
    pair = g.rng.sample([x, g.partner(value.dtype, value.shape)], 2)
    return g.node(g.rng.choice("Add Add Sub Sub Mul Mul Min Max".split()), *pair)


def division(g, x, value):
    divisor = g.partner(value.dtype, value.shape)
    need(value.dtype == F32 or g.values[divisor].all())  # an integer 0 would end the process
    if g.rng.random() < 0.7:
        return g.node("Div", x, divisor)
    return g.node("Mod", x, divisor, fmod=1 if value.dtype == F32 else g.rng.randrange(2))


def power(g, x, value):
    if value.dtype.kind == "i" and g.rng.random() < 0.5:
        return g.node("Pow", g.constant(F32, (), [0.5, 2]), x)
    need(np.abs(value * 1.0).max() < 1000)
    return g.node("Pow", x, g.constant(value.dtype, (), [2, 2, 3, 1, 0, 0.5] + [-1] * (value.dtype == F32)))


def clip(g, x, value):
    low, high = sorted((g.constant(value.dtype) for _ in range(2)), key=g.values.get)
    return g.node("Clip", x, *g.rng.choice([[low, high], [low], ["", high]]))


def cast(g, x, value):
    kind = g.rng.choice([F32] * 8 + INTEGERS + [BOOL] * 2)
    need(kind != value.dtype)
    if value.dtype == F32 and kind.kind in "iu":  # beyond the type, the result is undefined
        need(np.iinfo(kind).min <= float(value.min()) and float(value.max()) <= np.iinfo(kind).max)
    return g.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(kind))


def comparison(g, x, value):
    op_type = g.rng.choice("Equal Less LessOrEqual Greater GreaterOrEqual".split())
    return g.node(op_type, *g.rng.sample([x, g.partner(value.dtype, value.shape)], 2))


def logic(g, x, value):
    need(value.dtype == BOOL)
    op_type = g.rng.choice(["And", "Or", "Xor", "Not"])
    return g.node(op_type, x) if op_type == "Not" else g.node(op_type, x, g.partner(BOOL, value.shape))


def where(g, x, value):
    if value.dtype == BOOL:
        kind = g.rng.choice([F32, F32, I64])
        return g.node("Where", x, g.partner(kind, value.shape), g.partner(kind, value.shape))
    condition = comparison(g, x, value) if g.rng.random() < 0.6 else g.input(BOOL, value.shape)
    return g.node("Where", condition, *g.rng.sample([x, g.partner(value.dtype, value.shape)], 2))


def reduction(g, x, value):
    axes = [g.integers([g.axis(value)])] if g.rng.random() < 0.7 else []
    return g.node(f"Reduce{g.rng.choice(REDUCTIONS)}", x, *axes, keepdims=g.rng.randrange(2))


def along_axis(g, x, value):
    if g.rng.random() < 0.3:
        return g.node("CumSum", x, g.integers(g.axis(value)), reverse=g.rng.randrange(2))
    need(np.isfinite(value).all())
    return g.node(g.rng.choice(["Softmax", "Softmax", "LogSoftmax", "Hardmax"]), x, axis=g.axis(value))


def ranking(g, x, value):
    axis, flag = g.axis(value), g.rng.randrange(2)
    need(not np.isnan(value).any())  # where NaN ranks is undefined
    if g.rng.random() < 0.35:
        count = g.integers([g.rng.randint(1, value.shape[axis])])
        return g.node("TopK", x, count, outputs=2, axis=axis, largest=flag)
    op_type = g.rng.choice(["ArgMax", "ArgMin"])
    return g.node(op_type, x, axis=axis, keepdims=flag, select_last_index=g.rng.choice([0, 0, 1]))


def product(g, x, value):
    need(value.ndim > 0)
    return g.node("MatMul", x, g.fresh(value.dtype, (value.shape[-1], *g.rng.choice([(), (1,), (2,), (3,)]))))


def gather(g, x, value):
    if value.dtype.kind == "i" and np.abs(value).max() < 16 and g.rng.random() < 0.6:
        entries = max(int(value.max()) + 1, -int(value.min()))
        return g.node("Gather", g.fresh(F32, (entries,)), x)
    axis = g.axis(value)
    entries = value.shape[axis]
    match g.rng.randrange(3):
        case 0:
            return g.node("Gather", x, g.indices(entries, g.rng.choice([(), (1,), (2,), (2, 2)])), axis=axis)
        case 1:
            return g.node("GatherElements", x, g.indices(entries, value.shape), axis=axis)
    return g.node("GatherND", x, g.indices(value.shape[0], (2, 1)))


def scatter(g, x, value):
    need(value.ndim > 0)
    how = g.rng.choice([{}, {}, {}, {"reduction": "add"}])
    if g.rng.random() < 0.6:
        shape = (*value.shape[:-1], g.rng.randint(1, value.shape[-1]))
        at = g.indices(value.shape[-1], shape, distinct=not how)
        return g.node("ScatterElements", x, at, g.fresh(value.dtype, shape), axis=-1, **how)
    at = g.indices(value.shape[0], (g.rng.randint(1, value.shape[0]),), distinct=not how)
    g.values[at] = g.values[at][:, None]
    return g.node("ScatterND", x, at, g.fresh(value.dtype, (len(g.values[at]), *value.shape[1:])), **how)


def movement(g, x, value):
    match g.rng.randrange(6):
        case 0:
            return g.node("Reshape", x, g.integers(g.rng.choice([[-1], [1, -1], [-1, 1], [2, -1]])))
        case 1:
            need(value.ndim > 1)
            return g.node("Transpose", x)
        case 2:
            return g.node("Expand", x, g.integers([2, *value.shape]))
        case 3:
            pair = g.rng.sample([x, g.fresh(value.dtype, value.shape)], 2)
            return g.node("Concat", *pair, axis=g.axis(value))
        case 4:
            return g.node("Unsqueeze", x, g.integers([g.rng.choice([0, -1])]))
    start, end, step = g.rng.choice([(1, 9, 1), (0, -1, 1), (0, 9, 2), (-1, -9, -1)])
    return g.node("Slice", x, *(g.integers([n]) for n in (start, end, g.axis(value), step)))


def masking(g, x, value):
    need(value.dtype == F32 and value.ndim > 0 and np.isfinite(value).all())
    kind, fill = g.rng.choice([BOOL, I64, F32]), g.constant(F32, (), FILLS)
    mask = g.input(kind, g.rng.choice([value.shape, value.shape[-1:]]), [0, 1, 1])
    g.values[mask][..., g.rng.randrange(value.shape[-1])] = 1  # something stays visible
    if kind == BOOL:
        scores = g.node("Where", mask, x, fill)
    else:
        shown = mask if kind == F32 else g.node("Cast", mask, to=onnx.TensorProto.FLOAT)
        scores = g.node("Add", x, g.node("Mul", g.node("Sub", g.constant(F32, (), [1]), shown), fill))
    if g.rng.random() < 0.75:
        return g.node("Softmax", scores)
    return g.node("ReduceMax", scores, g.integers([-1]))


STEPS = [
    *[arithmetic, cast] * 4,
    *[smooth, piecewise, division, comparison, logic, where, reduction] * 2,
    *[piecewise, power, clip, along_axis, ranking, ranking, product, gather, gather, scatter, masking],
    *[movement] * 2,
]
