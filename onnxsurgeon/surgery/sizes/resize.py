"""Changes a length or batch size that an export has baked in.

The graph is walked twice. The first walk, at the file's own sizes, records every shape. In the
second an axis *carries* the change if its size differs from the record, so no number is ever
matched: a head size that equals the old length stays, because its axis did not change.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.model.graph.builder import Builder
from onnxsurgeon.model.graph.evaluate import array, integers, kept_by_slice
from onnxsurgeon.model.graph.fold import Folder
from onnxsurgeon.model.graph.opset import attributes_at_18
from onnxsurgeon.model.graph.traits import Trait, has
from onnxsurgeon.model.graph.values import (
    Shape,
    axis_of,
    describe,
    is_constant,
    operands,
    optional,
    rank,
    shape,
    size,
)
from onnxsurgeon.surgery.sizes.baked import Rebuilder, Recipe
from onnxsurgeon.surgery.sizes.bind import Binding
from onnxsurgeon.surgery.sizes.solve import CheckedFolder, Solution, Solver

Factor = tuple[int, int]  # a size before and after


@dataclass(frozen=True)
class Record:
    """A node's inputs and the shape of its result, at the file's own sizes."""

    inputs: list[Value | None]
    output: Shape


@dataclass(frozen=True)
class Resize:
    """What resizing did, and the solution at the file's own sizes."""

    before: Solution
    rewritten: list[str]  # the nodes whose constants were changed


def resize(solver: Solver, binding: Binding) -> tuple[Solution, Resize]:
    """Fold the graph at the file's own sizes, and then at the new ones while rewriting the constants that
    depend on them.
    """
    options = solver.options
    own_shapes = {name: list(dims) for name, dims in options.shape.items()}
    for axis in binding.contradicted:
        own_shapes[axis.input][axis.index] = int(axis.declared or 0)
    records: dict[tuple[str | None, int], Record] = {}
    rewritten: list[str] = []

    visits: Counter[tuple[Folder, str | None]] = Counter()

    def visit(folder: Folder, node: Node) -> tuple[str | None, int]:
        """Tells apart the nodes that share a name, as in an unrolled loop."""
        visits[folder, node.name] += 1
        return node.name, visits[folder, node.name]

    class Recorder(CheckedFolder):
        def operator(self, node: Node) -> Sequence[Value | None]:
            inputs, built = list(node.inputs), super().operator(node)
            records[visit(self, node)] = Record(inputs, shape(built[0]) if built[0] else ())
            return built

    class Resizer(CheckedFolder):
        follower: Follower | None = None

        def operator(self, node: Node) -> Sequence[Value | None]:
            self.follower = follower = self.follower or Follower(Rebuilder(self.op), self.op)
            before = list(node.inputs)
            if record := records.get(visit(self, node)):
                follower.follow(node, record)
            if list(node.inputs) != before:
                rewritten.append(describe(node))
            built = super().operator(node)
            if built[0] is not None and (attrs := attributes_at_18(node, self.opset)) is not None:
                follower.rebuilder.remember(built[0], Recipe(node.op_type, list(node.inputs), attrs))
            return built

    before = solver.solve(replace(options, shape=own_shapes), Recorder)
    return solver.solve(options, Resizer), Resize(before, rewritten)


class Follower:
    """Rewrites one node's constants for the axes that have changed in its inputs."""

    def __init__(self, rebuilder: Rebuilder, op: Builder) -> None:
        self.rebuilder = rebuilder
        self._op = op
        self._merged: dict[Factor, list[Factor]] = {}  # what changed axes were last merged from

    def follow(self, node: Node, record: Record) -> None:
        """Adjust the node's constant operands to the sizes that have changed since `record` was made."""
        x = optional(node, 0)
        old = record.inputs[0] if record.inputs else None
        if x is None or old is None or rank(x) != rank(old):
            return
        baked = (
            all(is_constant(value) for value in operands(node)[1:])
            and list(node.inputs[1:]) == record.inputs[1:]
        )
        if has(node, Trait.ELEMENTWISE) or node.op_type in ("Concat", "MatMul"):
            self._align(node, record)
        elif shape(x) == shape(old):
            pass
        elif node.op_type == "Reshape" and is_constant(operands(node)[1]):
            self._reshape(node, shape(old), record.output, baked)
        elif node.op_type == "Expand" and is_constant(operands(node)[1]):
            self._expand(node, shape(old))
        elif baked and node.op_type in ("Gather", "Slice", "Split"):
            self._positions(node, shape(old))

    def _set(self, node: Node, index: int, numbers: object) -> None:
        node.replace_input_with(index, self._op.const(numbers, like=operands(node)[index]))

    def _align(self, node: Node, record: Record) -> None:
        """Sizes that were equal must be so again: the operand that has not changed has its length baked in."""
        for back in range(1, max(map(rank, operands(node))) + 1):
            if (node.op_type == "MatMul" and back <= 2) or (
                node.op_type == "Concat" and rank(operands(node)[0]) - back == axis_of(node)
            ):
                continue
            sizes = {
                index: (shape(old)[-back], shape(new)[-back])
                for index, (old, new) in enumerate(zip(record.inputs, node.inputs))
                if old is not None and new is not None and min(rank(old), rank(new)) >= back
            }
            for index, (was, now) in sizes.items():
                wanted = next((after for before, after in sizes.values() if before == was != after), now)
                value = operands(node)[index]
                if was == now != wanted and (now > 1 or node.op_type == "Concat"):
                    node.replace_input_with(
                        index, self.rebuilder.rebuild(value, rank(value) - back, wanted) or value
                    )

    def _reshape(self, node: Node, old: Shape, old_result: Shape, baked: bool) -> None:
        x, target = operands(node)
        followed = self._reshaped(old, shape(x), old_result)
        given = [
            shape(x)[axis] if n == 0 and axis < rank(x) else n for axis, n in enumerate(integers(target))
        ]
        fits = -1 in given or math.prod(given) == size(x)
        if (
            followed is not None
            and (baked or not fits)
            and any(n not in (-1, m) for n, m in zip(given, followed))
        ):
            self._set(node, 1, followed)

    def _reshaped(self, old: Shape, new: Shape, old_result: Shape) -> list[int] | None:
        """The result's new shape, if each changed size lands whole in one of its axes."""
        starts = [math.prod(old_result[:axis]) for axis in range(len(old_result) + 1)]
        landed: list[list[tuple[int, Factor]]] = [[] for _ in old_result]
        offset = 1
        for was, now in (factor for pair in zip(old, new) for factor in self._merged.get(pair, [pair])):
            homes = [
                a
                for a in range(len(old_result))
                if offset % starts[a] == 0 and starts[a + 1] % (offset * was) == 0
            ]
            if was != now and not homes:
                return None
            if (
                was != now
            ):  # a size of 1 fits several axes: first a free one of size 1, else the one that follows
                free = [axis for axis in homes if old_result[axis] == was and not landed[axis]]
                landed[(free or homes[-1:])[0]].append((offset, (was, now)))
            offset *= was
        dims = []
        for axis, changes in enumerate(landed):
            factors = []
            position = starts[axis]
            for at, (was, now) in changes:
                factors += [(at // position,) * 2, (was, now)]
                position = at * was
            factors.append((starts[axis + 1] // position,) * 2)
            dims.append(math.prod(now for _, now in factors))
            if len(factors := [factor for factor in factors if factor != (1, 1)]) > 1:
                self._merged[old_result[axis], dims[-1]] = factors
        return dims

    def _expand(self, node: Node, old: Shape) -> None:
        x, target = operands(node)
        dims = integers(target)
        for back in range(1, min(len(dims), rank(x)) + 1):
            if dims[-back] == old[-back] != 1:
                dims[-back] = shape(x)[-back]
        self._set(node, 1, dims)

    def _positions(self, node: Node, old: Shape) -> None:
        """A position along a changed axis keeps its distance from the nearer end."""
        x, *parameters = operands(node)

        def shifted(position: int, axis: int) -> int:
            return (
                position + shape(x)[axis] - old[axis] if old[axis] / 2 < position <= old[axis] else position
            )

        if node.op_type == "Slice":
            axes = list(kept_by_slice(node, old))
            for index in (1, 2):
                self._set(
                    node, index, [shifted(*pair) for pair in zip(integers(parameters[index - 1]), axes)]
                )
        elif not parameters or old[axis := axis_of(node)] == shape(x)[axis]:
            pass
        elif node.op_type == "Split":
            parts = integers(parameters[0])
            if len(set(parts)) == 1:
                parts = [shape(x)[axis] // len(parts)] * len(parts)
            else:
                parts[int(np.argmax(parts))] += shape(x)[axis] - old[axis]
            self._set(node, 1, parts)
        elif rank(parameters[0]) and np.array_equal(array(parameters[0]).ravel(), np.arange(old[axis])):
            dims = self._reshaped(old[axis : axis + 1], shape(x)[axis : axis + 1], shape(parameters[0]))
            self._set(node, 1, np.arange(shape(x)[axis]).reshape(dims) if dims else array(parameters[0]))
        elif size(parameters[0]) == 1:
            self._set(node, 1, np.full(shape(parameters[0]), shifted(integers(parameters[0])[0], axis)))
