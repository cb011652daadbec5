"""Random graphs with symbolic sizes keep their results, and fixing them twice changes nothing."""

import numpy as np
import onnx
import pytest
from helpers import assert_close, quick, run, seeds


class RandomGraph:
    """Shape and arithmetic operators over an input of symbolic size, with sizes read at run time."""

    def __init__(self, seed):
        self.rng, self.nodes, self.constants = np.random.default_rng(seed), [], []
        self.values = [("x", (2, 3, 4))]
        steps = [
            self.unary,
            self.with_constant,
            self.with_constant,
            self.binary,
            self.linear,
            self.linear,
            self.reshape,
            self.transpose,
            self.slice,
            self.gather,
            self.concat,
            self.reduce,
            self.norm,
        ]
        for _ in range(12):
            self.values.append(steps[self.rng.integers(len(steps))](*self.pick(self.values[-2:])))

    def model(self):
        outputs = [
            onnx.ValueInfoProto(name=name)
            for name, _ in dict.fromkeys([self.values[-1], self.pick(self.values[-4:])])
        ]
        x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", "seq", 4])
        graph = onnx.helper.make_graph(self.nodes, "random", [x], outputs, self.constants)
        return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 18)], ir_version=8)

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def node(self, op_type, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        self.nodes.append(onnx.helper.make_node(op_type, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, values):
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(values), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def floats(self, *shape):
        return (self.rng.uniform(0.3, 1.5, shape) * self.rng.choice([-1, 1, 1], shape)).astype(np.float32)

    def unary(self, x, shape):
        return self.node(self.pick(["Neg", "Relu", "Tanh", "Sigmoid", "Softmax", "Identity"]), x), shape

    def with_constant(self, x, shape):
        factor = self.pick(
            [
                self.floats(*(self.pick([1, n]) for n in shape)),
                self.floats(),
                np.float32(self.pick([0.5, 0.25, 2, 1, 0.01])),
            ]
        )
        return self.node(self.pick(["Add", "Mul", "Mul", "Sub", "Div"]), x, factor), shape

    def binary(self, x, shape):
        other = self.pick([name for name, dims in self.values if dims == shape])
        return self.node(self.pick(["Add", "Mul", "Max"]), x, other), shape

    def linear(self, x, shape):
        width = self.pick([2, 4, 6])
        return self.node("MatMul", x, self.floats(shape[-1], width)), (*shape[:-1], width)

    def reshape(self, x, shape):
        if len(shape) > 2:
            target = self.node("Concat", [-1], self.node("Shape", x, start=2), axis=0)
            return self.node("Reshape", x, target), (shape[0] * shape[1], *shape[2:])
        parts = 2 - shape[1] % 2
        return self.node("Reshape", x, [0, parts, -1]), (shape[0], parts, shape[1] // parts)

    def transpose(self, x, shape):
        perm = self.rng.permutation(len(shape)).tolist()
        return self.node("Transpose", x, perm=perm), tuple(shape[axis] for axis in perm)

    def along(self, shape, length):
        axis = int(self.rng.integers(len(shape)))
        return axis, (*shape[:axis], length(shape[axis]), *shape[axis + 1 :])

    def slice(self, x, shape):
        step = self.pick([1, 1, 2, -1])
        axis, dims = self.along(shape, lambda n: len(range(n)[-2::step][:99]) if n > 1 else 1)
        return self.node("Slice", x, [-2], [99 * step], [axis], [step]), dims

    def gather(self, x, shape):
        axis, dims = self.along(shape, lambda n: self.pick([1, 2]))
        return self.node(
            "Gather", x, self.rng.integers(-shape[axis], shape[axis], dims[axis]), axis=axis
        ), dims

    def concat(self, x, shape):
        axis, dims = self.along(shape, lambda n: 2 * n)
        return self.node(
            "Concat", x, self.pick([name for name, other in self.values if other == shape]), axis=axis
        ), dims

    def reduce(self, x, shape):
        axis, _ = self.along(shape, lambda n: 1)
        reduced = self.node(self.pick(["ReduceSum", "ReduceMean", "ReduceMax"]), x, [axis])
        return self.node("Add", x, self.node("Expand", reduced, self.node("Shape", x))), shape

    def norm(self, x, shape):
        return self.node(
            "LayerNormalization", x, self.floats(shape[-1]), self.floats(shape[-1]), epsilon=0.1
        ), shape


@pytest.mark.parametrize("seed", seeds(50, 200))
def test_a_random_graph_keeps_its_results_and_is_fixed_once(seed):
    proto, target = RandomGraph(seed).model(), "tract" if seed % 5 == 0 else "ezkl"
    fixed = quick(proto, batch=2, seq=3, target=target).model
    onnx.checker.check_model(fixed, full_check=True)
    x = np.random.default_rng(seed).normal(size=(2, 3, 4)).astype(np.float32)
    assert_close(run(fixed, x=x), run(proto, x=x))
    assert quick(fixed, target=target).model == fixed
