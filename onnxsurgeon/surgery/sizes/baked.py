"""Rebuilds a value whose length was baked in, at the length that its reader now needs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import Value

from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.graph.builder import Builder
from onnxsurgeon.model.graph.evaluate import array, slice_ranges
from onnxsurgeon.model.graph.traits import Trait, having
from onnxsurgeon.model.graph.values import is_constant, is_integer, rank, shape

DEPTH = 32


@dataclass(frozen=True)
class Recipe:
    """How a value was made, which folding would otherwise forget."""

    op_type: str
    inputs: list[Any]
    attrs: dict[str, Any]

    def attribute(self, name: str, default: Any) -> Any:
        """Return an attribute's value, or the default."""
        return self.attrs[name].value if name in self.attrs else default


class Rebuilder:
    """Remembers how values were made, so that it can make them again at another length."""

    def __init__(self, op: Builder) -> None:
        self._op = op
        self.recipes: dict[Value, Recipe] = {}

    def rebuild(self, value: Value, axis: int, length: int, depth: int = DEPTH) -> Value | None:
        """Return the value with this length on this axis, or None if its length comes from an input and is
        not baked in.
        """
        recipe = self.recipes.get(value) if depth else None
        remade = recipe and self._remake(recipe, value, axis, length, depth - 1)
        return remade or (self._from_data(value, axis, length) if is_constant(value) else None)

    def build(self, op_type: str, inputs: list[Any], attrs: dict[str, Any]) -> Value:
        """Make a node, and remember its recipe."""
        value = self._op.emit(op_type, inputs, attrs)[0]
        self.remember(value, Recipe(op_type, inputs, attrs))
        return value

    def remember(self, value: Value, recipe: Recipe) -> None:
        """Record how a value was made, unless the node only passed an operand on."""
        if not any(value is operand for operand in recipe.inputs):
            self.recipes.setdefault(value, recipe)

    def _remake(self, recipe: Recipe, value: Value, axis: int, length: int, depth: int) -> Value | None:
        inputs = list(recipe.inputs)
        x = recipe.inputs[0]
        dims = [*shape(value)[:axis], length, *shape(value)[axis + 1 :]]

        def with_rebuilt(places: dict[int, int]) -> Value | None:
            for index, own_axis in places.items():
                inputs[index] = self.rebuild(inputs[index], own_axis, length, depth)
                if inputs[index] is None:
                    return None
            return self.build(recipe.op_type, inputs, recipe.attrs)

        def aligned(count: int) -> dict[int, int]:
            own = {
                index: axis - rank(value) + rank(y) for index, y in enumerate(inputs[:count]) if y is not None
            }
            return {
                index: a
                for index, a in own.items()
                if a >= 0 and shape(inputs[index])[a] == shape(value)[axis] > 1
            }

        match recipe.op_type:
            case name if name in having(Trait.ELEMENTWISE) or name == "Trilu":
                return with_rebuilt(places) if (places := aligned(len(inputs))) else None
            case "Expand":
                inputs[1] = self._op.const(dims)
                return with_rebuilt(aligned(1))
            case "Transpose":
                return with_rebuilt({0: recipe.attribute("perm", range(rank(x))[::-1])[axis]})
            case "Concat" if recipe.attribute("axis", 0) % rank(value) != axis:
                return with_rebuilt(dict.fromkeys(range(len(inputs)), axis))
            case "Gather" if 0 <= (own := axis - recipe.attribute("axis", 0) % rank(x)) < rank(inputs[1]):
                return with_rebuilt({1: own})
            case "Slice":
                ranges = slice_ranges(shape(x), [p and array(p) for p in inputs[1:]])
                kept = ranges.get(axis, range(shape(x)[axis]))
                whole = (
                    x
                    if kept.start + length <= shape(x)[axis]
                    else self.rebuild(x, axis, kept.start + length, depth)
                )
                if kept.step != 1 or kept.start or whole is None or any(r.step != 1 for r in ranges.values()):
                    return None
                ranges[axis] = range(length)
                bounds = [[r.start for r in ranges.values()], [r.stop for r in ranges.values()], list(ranges)]
                return self.build("Slice", [whole, *map(self._op.const, bounds)], {})
            case name if name in having(Trait.RESHAPES):
                before = np.cumprod([1, *shape(x)])[:-1]
                same = [
                    a
                    for a, n in enumerate(shape(x))
                    if (n, before[a]) == (shape(value)[axis], np.prod(dims[:axis]))
                ]
                inner = self.rebuild(x, same[0], length, depth) if same else None
                return inner and self.build("Reshape", [inner, self._op.const(dims)], {})
        return None

    def _from_data(self, value: Value, axis: int, length: int) -> Value:
        elements = array(value)
        old = shape(value)[axis]
        first = elements.take([0], axis)
        counting = np.arange(max(old, length)).reshape([-1] + [1] * (rank(value) - 1 - axis))
        if length <= old:
            return self._named(elements.take(range(length), axis), value)
        if (elements == first).all():
            return self._named(first.repeat(length, axis), value)
        if (
            is_integer(value) and (elements == first + counting[:old]).all()
        ):  # positions, which go on as they began
            return self._named((first + counting).astype(elements.dtype), value)
        raise CannotFix(
            f"the stored tensor {value.name} holds {old} entries on its axis {axis}, and cannot grow to {length}.",
            "Export the model again at that length, or with a dynamic one.",
        )

    def _named(self, elements: Any, like: Value) -> Value:
        value = self._op.const(elements)
        value.name = like.name
        return value
