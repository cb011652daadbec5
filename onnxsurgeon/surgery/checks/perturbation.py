"""Makes a copy of a model that adds a little random noise to every float that fixed point may round.

If the copy's result differs from run to run, then rounding decides the original's result on that
sample, and a mismatch there does not show a fault.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import TensorProto

from onnxsurgeon.model.graph.traits import Trait, having
from onnxsurgeon.surgery.target.scales import REFERENCE_SCALE

GRID = 2.0**REFERENCE_SCALE  # fixed point holds the multiples of 1 / GRID exactly
FLOAT_EPSILON = 2.0**-22  # the relative error of a few float32 roundings
EXACT_BELOW = 2.0**24 / GRID  # float32 holds every smaller number of the grid
CONSTANT_SHARE = 0.005  # the most that a constant moves, relative to itself; more is a fault
FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)

# These operators add no rounding error of their own, so their results are not perturbed.
SELECTING = {*having(Trait.MOVES), *having(Trait.ROUNDS), *having(Trait.SELECTS)}


def perturbed(model: onnx.ModelProto, step: float) -> onnx.ModelProto:
    """Return a copy in which each float that fixed point may round moves by up to `step` on each run.

    The model must declare the type of every value.
    """
    graph = model.graph
    types = {x.name: x.type.tensor_type.elem_type for x in [*graph.input, *graph.value_info, *graph.output]}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    exact = _whole_quotients(graph, types)
    perturber = _Perturber(types, step)
    for tensor in graph.initializer:
        perturber.perturb(tensor.name, is_constant=True)
    for value in graph.input:
        perturber.perturb(value.name)
    for node in graph.node:
        perturber.copy(node)
        for name in node.output:
            if node.op_type not in SELECTING and name not in exact:
                perturber.perturb(name, on_grid_too=node.op_type not in having(Trait.POLYNOMIAL))
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    del copy.graph.node[:]
    copy.graph.node.extend(perturber.nodes)
    for value in copy.graph.output:
        value.name = perturber.renamed.get(value.name, value.name)
    return copy


def _whole_quotients(graph: onnx.GraphProto, types: Mapping[str, int]) -> set[str]:
    """Find the quotients of whole numbers that are read only to be rounded.

    The rules compute these exactly, so noise must not excuse a wrong one.
    """
    whole = {name for name, kind in types.items() if kind not in FLOATS}
    whole |= {x.name for x in graph.initializer if x.data_type in FLOATS and _is_whole(x)}
    quotients: set[str] = set()
    read_otherwise: set[str] = set()
    for node in graph.node:
        if node.op_type not in ("Cast", *having(Trait.ROUNDS)):
            read_otherwise.update(node.input)
        if whole.issuperset(filter(None, node.input)):
            if node.op_type in having(Trait.DIVIDES):
                quotients.update(node.output)
            elif node.op_type in SELECTING or node.op_type in having(Trait.POLYNOMIAL):
                whole.update(node.output)
    return quotients - read_otherwise - {value.name for value in graph.output}


def _is_whole(tensor: TensorProto) -> bool:
    numbers = onnx.numpy_helper.to_array(tensor)
    return bool((np.floor(numbers) == numbers).all())


class _Perturber:
    """Copies nodes, and inserts after a value the nodes that add noise to it."""

    def __init__(self, types: Mapping[str, int], step: float) -> None:
        self._types = types
        self._step = step
        self.nodes: list[onnx.NodeProto] = []
        self.renamed: dict[str, str] = {}

    def copy(self, node: onnx.NodeProto) -> None:
        self.nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
        self.nodes[-1].input[:] = [self.renamed.get(name, name) for name in node.input]

    def perturb(self, name: str, is_constant: bool = False, on_grid_too: bool = False) -> None:
        if self._types.get(name) not in FLOATS:
            return
        emit = self._emit
        x = emit("Cast", name, to=TensorProto.FLOAT)
        magnitude, steps = emit("Abs", x), emit("Mul", x, GRID)
        reach = emit("Add", emit("Mul", magnitude, FLOAT_EPSILON), self._step)
        rounded = emit("Less", emit("Floor", steps), steps)
        if is_constant:
            reach = emit("Min", reach, emit("Mul", magnitude, CONSTANT_SHARE))
        else:
            rounded = emit("Or", rounded, emit("Greater", magnitude, EXACT_BELOW))
        noise = emit("RandomUniformLike", x, low=-1.0, high=1.0, seed=float(len(self.nodes)))
        moved = emit("Add", x, emit("Mul", noise, emit("Min", reach, 1 / FLOAT_EPSILON)))
        chosen = moved if on_grid_too else emit("Where", rounded, moved, x)
        self.renamed[name] = emit("Cast", chosen, to=self._types[name])

    def _emit(self, op_type: str, *inputs: str | float, **attributes: float) -> str:
        names = [x if isinstance(x, str) else self._emit("Constant", value_float=x) for x in inputs]
        name = f"perturbed {len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op_type, names, [name], None, None, None, None, **attributes))
        return name
