"""The range analysis: sound against onnxruntime on random graphs, and tight where rules need it."""

import functools
from math import inf, nan

import numpy as np
import onnx_ir as ir
import pytest
from helpers import seeds
from onnx_ir import DataType
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from onnxsurgeon.backends.runtimes import onnxruntime_session
from onnxsurgeon.model.analysis.ranges import Interval, interval, intervals, seed, unwrapped
from onnxsurgeon.model.analysis.transfer import CURVES
from onnxsurgeon.model.graph.builder import Builder, Pool
from onnxsurgeon.model.graph.export import export
from onnxsurgeon.model.graph.infer import Inference, WrongType
from onnxsurgeon.model.graph.traits import Trait, having
from onnxsurgeon.model.graph.values import dtype, is_constant, is_float, operands, shape, tensor_value

BOOL, HALF, FLOAT, DOUBLE = DataType.BOOL, DataType.FLOAT16, DataType.FLOAT, DataType.DOUBLE
INT8, UINT8, INT32, INT64 = DataType.INT8, DataType.UINT8, DataType.INT32, DataType.INT64
TYPES = [
    FLOAT,
    FLOAT,
    FLOAT,
    HALF,
    DOUBLE,
    INT64,
    INT64,
    INT32,
    INT8,
    UINT8,
    DataType.INT16,
    DataType.UINT64,
    BOOL,
]
QUICK_SEEDS, N = 82, 4
LARGEST = float(np.finfo(np.float32).max)

EVERYDAY = [0, 0, 1, 1, -1, 2, 3, -3, 4, 7, -8, 100]
FLOATS = [-0.0, 0.5, -0.5, 0.1, -0.9, 2.5, 17.3, 88.7, -104, 2049, 2**24, 1e-7, 1e-23, -1e-44, 1e-320]
FLOATS += [6e4, 3e9, 1e19, -1e19, 3e38, -3e38, 1e308, inf, -inf]
INTEGERS = [
    127,
    -128,
    255,
    46341,
    2**24 + 1,
    2**31 - 1,
    -(2**31),
    2**32,
    2**53 + 1,
    2**63 - 1,
    -(2**63),
    2**64,
]

UNARY = [*CURVES, *having(Trait.ROUNDS)]
UNARY += "Abs Neg Sign Relu Not IsNaN IsInf Reciprocal Cos Sin Tan Softsign Softmax HardSwish Mish".split()
UNARY += ["Dropout", "Transpose", "Trilu"]
WITH_ALPHA = "Celu Elu HardSigmoid LeakyRelu Selu ThresholdedRelu".split()
BINARY = [*having(Trait.COMPARES), *"Add Sub Mul Max Min Pow And Or Xor PRelu MatMul".split()]


def session(inputs, outputs):
    named = {f"y{index}": value for index, value in enumerate(outputs)}
    return onnxruntime_session(
        export({x.name: x for x in inputs}, named).proto.SerializeToString(), threads=1
    )


KERNELS = {}


def has_kernel(node):
    key = node.op_type, *map(dtype, [*operands(node), *node.outputs])
    if key not in KERNELS:
        inputs = {x: tensor_value(dtype(x), shape(x), f"x{i}") for i, x in enumerate(operands(node))}
        twin = ir.Node(
            "",
            node.op_type,
            map(inputs.get, node.inputs),
            node.attributes.values(),
            num_outputs=len(node.outputs),
        )
        for output, original in zip(twin.outputs, node.outputs):
            output.type, output.shape = original.type, original.shape
        try:
            KERNELS[key] = bool(session(list(inputs.values()), twin.outputs))
        except (NoKernel, InvalidGraph):  # the latter where it expands an operator's definition
            KERNELS[key] = False
    return KERNELS[key]


class RandomGraph:
    """Each step turns N x N values into another, so that any two can meet."""

    infer = Inference()

    def __init__(self, number):
        self.rng, self.op = np.random.default_rng(number), Builder(Pool(self.infer))
        self.inputs = [tensor_value(self.pick(TYPES), (N, N), f"x{index}") for index in range(4)]
        for x in self.inputs[1:]:
            low, high = sorted(self.numbers(dtype(x), 2).tolist())
            whole = self.pick([True, False]) and low % 1 == high % 1 == 0
            seed(x, Interval(low, high, whole, nan=self.rng.random() < 0.1))
        self.values, self.nodes = list(self.inputs), []
        steps = [self.unary, self.binary] * 4 + [self.cast, self.reduce, self.choose] * 2
        steps += [self.divide, self.clip, self.related, self.index, self.move, self.contract, self.window]
        while len(self.nodes) < 50:
            self.attempt(self.pick(steps), self.pick(self.pick([self.values, self.inputs])))

    def attempt(self, step, x):
        """Keeps the step if ONNX allows its types and onnxruntime has them."""
        op = Builder(self.op.pool)
        try:
            y = step(op, x)
        except WrongType:
            return
        if all(map(has_kernel, op.nodes)):
            self.nodes += op.nodes
            self.values.append(op.expand(y, (N, N)) if shape(y) != (N, N) else y)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def numbers(self, element_type, *dims):
        kind = np.dtype(element_type.numpy())
        if kind.kind == "b":
            return self.rng.random(dims) < 0.5
        if kind.kind == "f":
            pool = self.pick([EVERYDAY, EVERYDAY + FLOATS[:7], EVERYDAY + FLOATS])
        else:
            info = np.iinfo(kind)
            pool = [min(max(n, info.min), info.max) for n in self.pick([EVERYDAY, EVERYDAY + INTEGERS])]
        with np.errstate(over="ignore"):
            return np.asarray(self.rng.choice(np.array(pool, kind), dims))

    def other(self, x):
        """A value or a constant of the same type."""
        peer = self.pick([value for value in self.values if dtype(value) == dtype(x)])
        if self.rng.random() < 0.5:
            return peer
        elements = self.numbers(dtype(x), *self.pick([(), (), (N,)]))
        if is_float(x) and self.rng.random() < 0.05:
            elements.flat[0] = nan
        return self.op.const(elements)

    def square(self, op, x):
        other = self.other(x)
        return op.const(np.broadcast_to(other.const_value.numpy(), (N, N))) if is_constant(other) else other

    def unary(self, op, x):
        name = self.pick([*UNARY, *WITH_ALPHA, "Shrink"])
        attrs = {"alpha": self.pick([None, 0.3, 2.0, -1.5])} if name in WITH_ALPHA else {}
        return op.emit(name, [x], {"bias": self.pick([0.0, 1.5])} if name == "Shrink" else attrs)[0]

    def binary(self, op, x):
        name = self.pick([*BINARY, "Add", "Sub", "Mul", "Sum", "Mean"])
        if name in ("Sum", "Mean"):
            return op.emit(name, [x, self.other(x), self.other(x)], {})[0]
        if name == "Pow" and self.rng.random() < 0.5:
            return op.Pow(x, self.other(self.pick(self.values)))
        other = self.square(op, x) if name in ("MatMul", "PRelu") else self.other(x)
        return op.emit(name, [x, other] if name == "PRelu" else self.pick([[x, other], [other, x]]), {})[0]

    def cast(self, op, x):
        return op.cast(x, self.pick(TYPES))

    def divide(self, op, x):
        y = self.other(x)
        if is_float(x):
            return self.pick([op.Div, functools.partial(op.Mod, fmod=1)])(x, y)
        if is_constant(y):  # a divisor of 0, or of -1 under the least integer, stops the process
            y = np.where(np.isin(y.const_value.numpy(), [0, -1]), 5, y.const_value.numpy())
        else:
            y = op.Where(op.Or(op.Equal(y, 0), op.Equal(op.Add(y, 1), 0)), op.const(3, like=y), y)
        return self.pick([op.Div, op.Mod, functools.partial(op.Mod, fmod=1)])(x, y)

    def clip(self, op, x):
        return op.Clip(x, *(self.pick([None, self.numbers(dtype(x))]) for _ in range(2)))

    def choose(self, op, x):
        y = self.other(x)
        test = op.emit(self.pick(having(Trait.COMPARES)), self.pick([[x, y], [y, x]]), {})[0]

        def branch():
            name = self.pick(["Add", "Sub", "Sub", "Mul", "Max"])
            combined = op.emit(name, self.pick([[x, y], [y, x], [x, self.other(x)]]), {})[0]
            return self.pick([x, x, y, combined, combined, op.Abs(combined), op.Transpose(x)])

        return op.Where(self.pick([test, test, op.Not(test), op.Transpose(test)]), branch(), branch())

    def related(self, op, x):
        twin = self.pick([x, op.Reshape(op.Flatten(x, axis=0), [N, N]), op.Transpose(x)])
        if self.rng.random() < 0.5:
            return op.Mul(x, twin)
        return op.Sub(x, op.ReduceMax(twin, [self.pick([0, 1])], keepdims=self.pick([0, 1, 1])))

    def reduce(self, op, x):
        name = self.pick([*having(Trait.REDUCES), "CumSum", "ArgMax", "ArgMin"])
        if name == "CumSum":
            return op.CumSum(x, np.int64(self.pick([0, -1])), exclusive=self.pick([0, 1]))
        if name.startswith("Arg"):
            return op.emit(name, [x], {"axis": self.pick([0, -1])})[0]
        if self.rng.random() < 0.2:
            return op.emit(name, [op.Tile(x, [1, 500]), [1]], {})[0]
        return op.emit(name, [x, self.pick([[0], [1], [0, 1]])], {})[0]

    def index(self, op, x):
        at = op.Mod(op.cast(self.pick(self.values), INT64), N)
        at, table = self.pick([at, op.Sub(at, N)]), self.square(op, x)
        reduction = self.pick(["none"] if dtype(x) in (HALF, BOOL) else ["none", "add", "mul", "max", "min"])
        match self.rng.integers(4):
            case 0:
                return op.Gather(op.Reshape(table, [-1]), at)
            case 1:
                return op.GatherElements(table, at)
            case 2:
                return op.ScatterElements(x, at, table, reduction=reduction)
        return op.ScatterND(x, op.take(at, 1, [0]), table, reduction=reduction)

    def move(self, op, x):
        match self.rng.integers(4):
            case 0:
                return self.pick(
                    op.emit("Split", [op.Concat(x, self.square(op, x), axis=0)], {"num_outputs": 2}, 2)
                )
            case 1:
                return self.pick(op.emit("TopK", [x, [1]], {}, 2))
        fill, mode = self.pick([None, self.numbers(dtype(x))]), self.pick(["constant", "constant", "edge"])
        return op.Pad(op.take(x, 0, [1, 2]), [1, 0, 1, 0], fill, mode=mode)

    def contract(self, op, x):
        y = self.square(op, x)
        if self.rng.random() < 0.5:
            return op.Einsum(x, y, equation=self.pick(["ij,jk->ik", "ij,jk", "ij,kl->ik", "...j,...j->..."]))
        alpha, beta = (self.pick([1.0, 1.0, -2.0, 1e-3, 0.0]) for _ in range(2))
        return op.Gemm(
            x, y, self.pick([None, self.other(x)]), alpha=alpha, beta=beta, transA=self.pick([0, 1])
        )

    def window(self, op, x):
        name, picture = self.pick(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]), op.with_rank(x, 4)
        weights = [self.numbers(dtype(x), 1, 1, 3, 3), self.pick([None, self.numbers(dtype(x), 1)])]
        attrs = {"kernel_shape": [3, 3], "pads": [1] * 4}
        if name == "AveragePool":
            attrs["count_include_pad"] = self.pick([0, 1])
        return op.reshape(
            op.emit(name, [picture, *weights] if "Conv" in name else [picture], attrs)[0], (N, N)
        )

    @np.errstate(over="ignore")
    def feed(self, x):
        """One end throughout, which drives sums to theirs, or a mix of the ends, zero and others."""
        bounds, kind = interval(x), dtype(x).numpy()
        others = self.numbers(dtype(x), 8).tolist()
        if is_float(x):
            low, high = (min(max(end, -1e300), 1e300) for end in (bounds.low, bounds.high))
            others += (low + (high - low) * self.rng.random(4)).astype(kind).tolist()
            others = [*np.round(np.clip(others, -1e300, 1e300)).tolist(), *others, nan, -0.0]
        ends = [bounds.low, bounds.high]
        mixed = [number for number in [*ends, *ends, 0, *others] if number in bounds]
        return self.rng.choice(
            np.array(self.pick([ends[:1], ends[1:], ends, mixed, mixed, mixed]), kind), (N, N)
        )


random_graph = functools.cache(RandomGraph)


@pytest.mark.parametrize("number", seeds(QUICK_SEEDS, 200))
def test_onnxruntime_stays_inside_every_interval(number):
    graph = random_graph(number)
    values = [output for node in graph.nodes for output in node.outputs]
    runtime = session(graph.inputs, values)
    for _ in range(10):
        for value, elements in zip(values, runtime.run(None, {x.name: graph.feed(x) for x in graph.inputs})):
            bounds, node = interval(value), value.producer()
            strays = [x for x in np.unique(elements).tolist() if x not in bounds]
            assert not strays, (node.op_type, dtype(value), bounds, strays, [*map(interval, operands(node))])
            assert is_float(value) or type(bounds.low) is type(bounds.high) is int


def test_the_random_graphs_hold_every_operator_with_a_case():
    made = {node.op_type for number in range(QUICK_SEEDS) for node in random_graph(number).nodes}
    kinds = Trait.ELEMENTWISE, Trait.REDUCES, Trait.CONTRACTS
    others = (
        "ArgMax ArgMin AveragePool Clip Concat CumSum Gather MaxPool Pad ScatterElements ScatterND Split TopK"
    )
    assert {*(name for kind in kinds for name in having(kind)), *UNARY, *others.split()} <= made


def given(element_type, low=None, high=None, whole=False, dims=(N, N)):
    value = tensor_value(element_type, dims, "x")
    if low is not None:
        seed(value, Interval(low, high, whole))
    return value


def whole(low, high):
    return Interval(low, high, True)


def real(low, high, nan=False):
    return Interval(low, high, False, nan)


def from_front(op, i):
    return op.Where(op.Less(i, 0), op.Add(i, 5), i)


def reduced(op, r, m):
    return op.Where(op.GreaterOrEqual(r, m), op.Sub(r, m), r)


def wrapped(op, x):
    return op.Reshape(op.Flatten(x, axis=0), [N, N])


TIGHT = {
    "float input": (lambda op: given(FLOAT), real(-LARGEST, LARGEST)),
    "integer input": (lambda op: given(INT64), whole(-(2**63), 2**63 - 1)),
    "inverted mask": (lambda op: op.Sub(1, op.cast(given(BOOL), FLOAT)), whole(0, 1)),
    "whole product": (lambda op: op.Mul(op.Add(op.cast(given(INT8), FLOAT), 1), 3), whole(-381, 384)),
    "whole sum": (lambda op: op.ReduceSum(given(FLOAT, -1, 2, True)), whole(-16, 32)),
    "matrix product": (lambda op: op.MatMul(given(INT32, -2, 3), given(INT32, 0, 5)), whole(-40, 60)),
    "running sum": (lambda op: op.CumSum(given(INT64, 1, 2), np.int64(1)), whole(1, 8)),
    "product of a mask": (lambda op: op.ReduceProd(given(FLOAT, 0, 1, True)), whole(0, 1)),
    "overflow": (lambda op: op.Add(given(INT8, 0, 127), 1), whole(-128, 127)),
    "past doubles": (lambda op: op.Add(given(INT64, 0, 2**62), 1), whole(1, 2**62 + 1)),
    "floor": (lambda op: op.Floor(given(FLOAT, -1.5, 2.5)), whole(-2, 2)),
    "round": (lambda op: op.Round(given(FLOAT, -1.5, 2.5)), whole(-2, 2)),
    "sign": (lambda op: op.Sign(given(FLOAT, 0, 9)), whole(0, 1)),
    "truncation": (lambda op: op.cast(given(FLOAT, -1.5, 2.5), INT8), whole(-1, 2)),
    "square": (lambda op: op.Mul(x := given(FLOAT), wrapped(op, x)), real(0, inf)),
    "cube": (lambda op: op.Pow(given(INT64, -2, 3), 3), whole(-8, 27)),
    "abs": (lambda op: op.Abs(given(FLOAT, -3, 2)), real(0, 3)),
    "relu": (lambda op: op.Relu(given(FLOAT, -3, 2)), real(0, 2)),
    "exp": (lambda op: op.Exp(given(FLOAT)), real(0, inf)),
    "root": (lambda op: op.Sqrt(op.Add(given(FLOAT), given(FLOAT))), real(0, inf, nan=True)),
    "max and min": (lambda op: op.Min(op.Max(given(INT64), 2), 9), whole(2, 9)),
    "clip": (lambda op: op.Clip(given(FLOAT), -1, 6), real(-1, 6)),
    "below the maximum": (lambda op: op.Sub(x := given(FLOAT, -2, 2), op.ReduceMax(x, [1])), real(-4, 0)),
    "argmax": (lambda op: op.ArgMax(given(FLOAT, dims=(2, 7)), axis=1), whole(0, 6)),
    "top places": (lambda op: op.emit("TopK", [given(FLOAT, dims=(2, 7)), [2]], {}, 2)[1], whole(0, 6)),
    "quotient": (lambda op: op.Div(given(INT64, -7, 20), 3), whole(-2, 6)),
    "modulus": (lambda op: op.Mod(given(INT64), 5), whole(0, 4)),
    "remainder": (lambda op: op.Mod(given(INT64), 5, fmod=1), whole(-4, 4)),
    "table": (lambda op: op.Gather(np.float32([2, -1, 5]), given(INT64)), whole(-1, 5)),
    "settled comparison": (lambda op: op.Less(given(UINT8), 0), whole(0, 0)),
    "index from the front": (lambda op: from_front(op, given(INT64, -5, 4)), whole(0, 4)),
    "any index": (lambda op: from_front(op, given(INT64)), whole(5 - 2**63, 2**63 - 1)),
    "untouched branch": (lambda op: op.Where(op.Less(i := given(INT8), 0), 0, wrapped(op, i)), whole(0, 127)),
    "long division": (lambda op: reduced(op, reduced(op, given(INT64, 0, 31), 16), 8), whole(0, 7)),
    "run-time divisor": (lambda op: reduced(op, given(INT64, 0, 9), given(INT64, 3, 5)), whole(0, 6)),
    "guarded divisor": (lambda op: op.Where(op.Equal(d := given(UINT8), 0), 1, d), whole(1, 255)),
    "deferred fill": (lambda op: op.Expand(np.float32([-inf, 0]), [2**30, 2]), whole(-inf, 0)),
    "deferred range": (lambda op: op.Range(*np.int64([3, 2**30, 2])), whole(3, 2**30 - 1)),
    "deferred zeros": (lambda op: op.ConstantOfShape([2**30]), whole(0, 0)),
    "no case": (lambda op: op.Det(given(FLOAT, 0, 1)), real(-inf, inf, nan=True)),
}  # fmt: skip


@pytest.mark.parametrize("name", TIGHT)
def test_an_easy_interval_is_exact(name):
    build, expected = TIGHT[name]
    assert interval(build(Builder(Pool()))) == expected


@pytest.mark.parametrize(("name", "low"), [("Erf", -1), ("Sigmoid", 0), ("Softmax", 0), ("Tanh", -1)])
def test_an_approximate_kernel_gets_a_little_room(name, low):
    x = given(FLOAT, dims=(100_000, 2))
    (y,) = Builder(Pool()).emit(name, [x], {})
    (elements,) = session([x], [y]).run(None, {"x": np.linspace(-20, 20, 200_000, dtype="f").reshape(-1, 2)})
    assert elements.min() in interval(y) and elements.max() in interval(y)
    assert interval(y).within(low - 1e-4, 1 + 1e-4)


def test_unwrapped_is_the_exact_result():
    op, x = Builder(Pool()), given(INT8)
    assert unwrapped(op.Abs(x).producer()) == whole(0, 128)
    assert unwrapped(op.Mul(x, x).producer()) == whole(0, 128**2)
    assert unwrapped(op.cast(x, UINT8).producer()) == whole(-128, 127)
    assert unwrapped(op.Pow(given(INT64, 2, 3), 50).producer()) == whole(2**50, 3**50)
    assert unwrapped(op.ReduceSum(given(INT64)).producer()) == whole(-(2**67), 2**67 - 16)
    assert unwrapped(op.cast(op.Log(given(FLOAT)), INT8).producer()) == whole(-inf, inf)


def test_a_seed_reaches_cached_values_and_a_hypothesis_does_not():
    op, x = Builder(Pool()), given(INT32)
    y = op.Add(doubled := op.Mul(x, 2), 1)
    assert interval(y) == interval(x)
    seed(x, whole(0, 3))
    assert intervals([y], {x: whole(5, 6)})[y] == whole(11, 13)
    assert intervals([y], {doubled: whole(2, 2)})[y] == whole(3, 3)
    assert interval(y) == whole(1, 7)


def test_a_seed_must_be_possible_and_on_an_input():
    with pytest.raises(ValueError, match="no element"):
        seed(given(UINT8), whole(-5, -1))
    with pytest.raises(ValueError, match="not an input"):
        seed(Builder(Pool()).Neg(given(FLOAT)), whole(0, 1))


def test_a_weight_is_not_read():
    op = Builder(Pool())
    weight = op.lazy(lambda: pytest.fail("it was read"), FLOAT, (300, 300))
    assert interval(op.Transpose(weight)) == real(-LARGEST, LARGEST)


def test_another_domain_may_compute_anything():
    y = Builder(Pool()).Abs(given(INT8, 0, 1))
    y.producer().domain = "custom"
    assert interval(y) == whole(-128, 127)


def test_a_deep_graph_needs_no_deep_stack():
    op, x = Builder(Pool()), given(INT64, 0, 1)
    y = functools.reduce(op.Add, [1] * 2000, x)
    assert interval(y) == intervals([y], {})[y] == whole(2000, 2001)


@pytest.mark.parametrize("name", having(Trait.RISING))
def test_a_rising_operator_never_falls(name):
    op, x = Builder(Pool()), given(FLOAT, dims=(400,))
    y = op.emit(name, [x, 0.25] if name in (*BINARY, "Clip", "Mean", "Sum") else [x], {})[0]
    (elements,) = session([x], [y]).run(None, {"x": np.linspace(-3, 3, 400, dtype="f")})
    assert (np.diff(elements[~np.isnan(elements)]) >= 0).all()
