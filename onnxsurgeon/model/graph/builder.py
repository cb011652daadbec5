"""Makes nodes. Each gets its shape at once, and one that reads only constants becomes a constant."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import DataType, Node, Value

from onnxsurgeon import limits
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.graph import evaluate
from onnxsurgeon.model.graph.infer import Inference, signature
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    DEFERRED,
    Array,
    attributes,
    dtype,
    is_constant,
    is_large,
    nbytes,
    operands,
    rank,
    shape,
    size,
    tensor_value,
)

Operand = Value | Array | np.generic | Sequence[int] | float | None


@dataclass
class Pool:
    """What the builders of one graph share: equal constants are one value."""

    infer: Inference = field(default_factory=Inference)
    literals: dict[Hashable, Value] = field(default_factory=dict)
    folded: dict[Hashable, list[Value]] = field(default_factory=dict)
    folded_bytes: int = 0


class Builder:
    """`op.Add(x, 1)` makes an Add at opset 18, and likewise any other operator with one output.

    A Python number takes the element type of the operand beside it, and a list is int64.
    The lower-case methods spell common steps, and make no node where nothing would change.
    """

    def __init__(self, pool: Pool, name: str = "") -> None:
        self.pool = pool
        self.name = name
        self.nodes: list[Node] = []
        self._made: dict[Hashable, list[Value]] = {}

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attrs: self.emit(op_type, inputs, attrs)[0]

    def emit(
        self, op_type: str, inputs: Sequence[Operand], attrs: dict[str, Any], outputs: int = 1
    ) -> list[Value]:
        """Make a node with any number of outputs, and return those.

        Equal nodes are shared, and constant ones are folded.
        """
        values = self._values(inputs)
        while values and values[-1] is None:
            values.pop()
        if (known := self._known(op_type, values, attrs)) is not None:
            return [known]
        if op_type == "MatMul" and (
            short := _short_integers(values)
        ):  # exporters write it, though ONNX lacks it
            return [self.cast(self.MatMul(*(self.cast(x, DataType.INT64) for x in short)), short[0])]
        converted = ir.convenience.convert_attributes(dict(sorted(attrs.items())))
        node = Node("", op_type, values, converted, num_outputs=outputs, name=self.name)
        foldable = not has(node, Trait.RANDOM) and all(map(is_constant, operands(node)))
        made = self.pool.folded if foldable else self._made
        key = signature(node), tuple(values)
        if key in made:
            detach(node)
            return made[key]
        for output, (element_type, dims) in zip(node.outputs, self.pool.infer(node), strict=True):
            output.type, output.shape, output.name = ir.TensorType(element_type), ir.Shape(dims), self.name
        if op_type == "Gather" and (indices := operands(node)[1].const_value) is not None:
            evaluate.check_indices(node, indices.numpy())
        if all(size(output) == 0 for output in node.outputs):
            detach(node)
            made[key] = [
                self.const(np.zeros(shape(output), dtype(output).numpy())) for output in node.outputs
            ]
        elif op_type == "Reshape" and shape(node.outputs[0]) == shape(x := operands(node)[0]):
            detach(node)
            made[key] = [x]
        elif foldable:
            made[key] = self._fold(node)
        else:
            self.nodes.append(node)
            made[key] = list(node.outputs)
        return made[key]

    def like(self, node: Node, *inputs: Operand) -> Value:
        """Make a node with this node's operator and attributes, on other inputs."""
        return self.emit(node.op_type, inputs, attributes(node))[0]

    def unlowered(self, node: Node, lowered: Sequence[Value | None]) -> list[Value | None]:
        """Keep a node that opset 18 lacks as it is, for blame.

        Its lowering supplies the shapes and any constant results.
        """
        kept = Node(
            node.domain, node.op_type, node.inputs, node.attributes.values(), num_outputs=len(node.outputs)
        )
        kept.name = node.name
        kept.version = node.version
        self.nodes.append(kept)
        for output, like in zip(kept.outputs, lowered):
            if like is not None:
                output.type, output.shape, output.name = like.type, like.shape, self.name
        return [like if like is None or is_constant(like) else y for y, like in zip(kept.outputs, lowered)]

    def const(self, data: Any, like: Value | DataType | None = None) -> Value:
        """Make a constant of numbers or an array, in the element type of `like`.

        Python floats otherwise become float32.
        """
        element_type = dtype(like) if isinstance(like, Value) else like
        with np.errstate(over="ignore"):
            elements = np.array(data, None if element_type is None else element_type.numpy(), order="C")
        if (
            elements.dtype == np.float64
            and element_type is None
            and not isinstance(data, np.ndarray | np.generic)
        ):
            elements = elements.astype(np.float32)
        return self.literal(ir.Tensor(elements) if elements.dtype.kind in "biuf" else ir.tensor(elements))

    def literal(self, tensor: ir.TensorProtocol, name: str | None = None) -> Value:
        """Make a constant of a tensor. Small tensors that are equal become one value."""
        value = tensor_value(tensor.dtype, tensor.shape.numpy(), name or self.name)
        value.const_value = tensor
        if is_large(value) or tensor.dtype == DataType.STRING:
            return value
        if type(tensor) is not ir.Tensor:
            value.const_value = tensor = ir.Tensor(np.array(tensor.numpy()), tensor.dtype)
        return self.pool.literals.setdefault((tensor.dtype, shape(value), tensor.tobytes()), value)

    def lazy(self, compute: Callable[[], Array], element_type: DataType, dims: Sequence[int]) -> Value:
        """A constant that is computed each time that it is read, unless it is small."""
        tensor = ir.LazyTensor(
            lambda: ir.tensor(np.asarray(compute(), order="C")), element_type, ir.Shape(dims)
        )
        return self.literal(tensor)

    def cast(self, x: Value, to: Value | DataType) -> Value:
        """Convert x to an element type, or to that of another value."""
        element_type = dtype(to) if isinstance(to, Value) else to
        return x if dtype(x) == element_type else self.Cast(x, to=int(element_type))

    def reshape(self, x: Value, dims: Sequence[int]) -> Value:
        """Give x another shape, which may hold one -1."""
        known = int(np.prod([dim for dim in dims if dim != -1]))
        target = tuple(size(x) // max(known, 1) if dim == -1 else int(dim) for dim in dims)
        if target == shape(x):
            return x
        return self.Reshape(x, list(target), allowzero=1 if 0 in target else None)

    def with_rank(self, x: Value, wanted: int) -> Value:
        """Put axes of size 1 in front."""
        return self.reshape(x, (1,) * (wanted - rank(x)) + shape(x))

    def expand(self, x: Value, dims: Sequence[int]) -> Value:
        """Broadcast x to a shape."""
        x = self.with_rank(x, len(dims))
        return x if shape(x) == tuple(dims) else self.Expand(x, list(dims))

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        """Permute the axes. If only axes of size 1 move, this is a reshape."""
        moved = [axis for axis in perm if shape(x)[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(x, [shape(x)[axis] for axis in perm])
        return self.Transpose(x, perm=[int(axis) for axis in perm])

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        """Move one axis to another place, as `numpy.moveaxis` does."""
        perm = list(range(rank(x)))
        perm.insert(destination % rank(x), perm.pop(source))
        return self.transpose(x, perm)

    def take(self, x: Value, axis: int, positions: Sequence[int] | Array) -> Value:
        """Select the entries at these positions of an axis, and keep the axis."""
        axis %= rank(x)
        indices = np.asarray(positions, np.int64).ravel()
        if not indices.size or (np.diff(indices) != 1).any():
            return self.Gather(x, indices, axis=axis)
        if indices.size == shape(x)[axis]:
            return x
        return self.Slice(x, indices[:1], indices[-1:] + 1, [axis])

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        """Join values along an axis, leaving out empty ones."""
        filled = [part for part in parts if size(part)] or parts[:1]
        return filled[0] if len(filled) == 1 else self.Concat(*filled, axis=axis % rank(filled[0]))

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        """Join values along a new axis."""
        axis %= rank(parts[0]) + 1
        return self.concat([self.reshape(x, (*shape(x)[:axis], 1, *shape(x)[axis:])) for x in parts], axis)

    def pick(self, x: Value, axis: int, position: int) -> Value:
        """Select one entry of an axis, and drop the axis."""
        axis %= rank(x)
        return self.reshape(self.take(x, axis, [position]), shape(x)[:axis] + shape(x)[axis + 1 :])

    def plus(self, x: Value, addend: Value | None) -> Value:
        """Add a value that may be absent, such as an optional bias."""
        return x if addend is None else self.Add(x, addend)

    def times(self, x: Value, factor: float) -> Value:
        """Multiply by a number, unless it is 1."""
        return x if factor == 1 else self.Mul(x, factor)

    def required(self, x: Value, holds: Value) -> Value:
        """Return x, and make the circuit have no witness unless every element of `holds` is true.

        The number of false elements indexes a table whose one entry is 0, so any failure is out of bounds.
        That 0 is added to x, because backends remove whatever no output reads.
        """
        if is_constant(holds):
            if evaluate.array(holds).all():
                return x
            raise CannotFix(
                f"no input gives {self.name} a defined result, because of a constant such as a divisor of 0.",
                "Correct that constant in the model, or leave out the outputs that need it with --outputs.",
            )
        failures = self.ReduceSum(self.reshape(self.cast(self.Not(holds), DataType.INT32), [-1]), [0])
        passed = self.reshape(self.Gather(np.zeros(1, np.int32), failures), [])
        if dtype(x) != DataType.BOOL:
            return self.Add(x, self.cast(passed, x))
        # Unlike And, Xor needs both operands even if x is a constant, or becomes one.
        return self.Xor(x, self.Not(self.Equal(passed, 0)))

    def _values(self, inputs: Sequence[Operand]) -> list[Value | None]:
        model = next((x for x in inputs if isinstance(x, Value) and dtype(x) != DataType.BOOL), None)

        def convert(operand: Operand) -> Value | None:
            if operand is None or isinstance(operand, Value):
                return operand
            if isinstance(operand, np.ndarray | np.generic):
                return self.const(operand)
            return self.const(operand, DataType.INT64 if isinstance(operand, Sequence) else model)

        return [convert(operand) for operand in inputs]

    def _known(self, op_type: str, values: list[Value | None], attrs: dict[str, Any]) -> Value | None:
        """The result of an operator that does not look at its input's elements."""
        x = values[0] if values else None
        if x is None or op_type not in ("Identity", "Shape", "Size"):
            return None
        if op_type == "Shape":
            start, end = (getattr(attrs.get(key), "value", attrs.get(key)) for key in ("start", "end"))
            return self.const(shape(x)[start:end], DataType.INT64)
        return x if op_type == "Identity" else self.const(size(x), DataType.INT64)

    def _fold(self, node: Node) -> list[Value]:
        for output in node.outputs:
            output.meta[DEFERRED] = True
        if any(map(is_large, node.outputs)) or not evaluate.is_computable(node.outputs[0]):
            return list(node.outputs)
        self.pool.folded_bytes += sum(map(nbytes, node.outputs))
        if self.pool.folded_bytes > limits.FOLD_TOTAL_BYTES:
            raise CannotFix(
                f"the model's computed constants pass the limit of {limits.FOLD_TOTAL_BYTES // limits.MIB} MiB at {self.name}.",
                "Choose smaller sizes.",
            )
        computed = evaluate.compute(node, [None if x is None else evaluate.array(x) for x in node.inputs])
        detach(node)
        return [self.const(elements) for elements in computed]


def _short_integers(values: Sequence[Value | None]) -> list[Value]:
    """The values, if all are integers of 8 or 16 bits."""
    short = [x for x in values if x is not None and dtype(x).is_integer() and dtype(x).bitwidth < 32]
    return short if len(short) == len(values) else []


def detach(node: Node) -> None:
    """Stop a node that will not join the graph from counting as a use of its inputs."""
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)
