"""What each input is for, worked out from how the graph uses it.

Names settle only what the graph cannot, such as which of two lookups is by position.
"""

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import DataType, Node, Value

from onnxsurgeon.model.analysis.features import categories
from onnxsurgeon.model.analysis.ranges import interval
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.graph.evaluate import array, scalar
from onnxsurgeon.model.graph.traits import Trait, has, having
from onnxsurgeon.model.graph.values import (
    attribute,
    axis_of,
    dtype,
    is_constant,
    is_float,
    made_by,
    operands,
    rank,
    readers,
    result,
    shape,
    size,
    upstream,
)

PASSES_ON = (*having(Trait.MOVES), "Cast", "Concat")  # an input is still itself after these
FILL = -1e4  # the mildest that exporters hide a score with


class Role(enum.Enum):
    """What an input means to the model, which decides what values are valid for it."""

    TOKENS = "token ids"
    TOKEN_TYPES = "token types"
    POSITIONS = "positions"
    MASK = "mask"
    LENGTHS = "lengths"
    CACHE = "cache"
    NUMBERS = "numbers"
    CATEGORIES = "categories"
    UNUSED = "unused"


@dataclass(frozen=True)
class Input:
    """An input's name, type, shape and role, with what else is needed to read or draw valid values."""

    name: str
    type: DataType
    shape: tuple[int, ...]
    role: Role
    limit: int | None = None  # entries in the table that it indexes; for a cache, the tokens that it holds
    shown: int = 1  # what a mask holds for a token that counts; in torch's padding masks that is False
    names: tuple[str, ...] = ()  # of categories, each of which is its index here
    choices: tuple[
        tuple[int, tuple[float, ...]], ...
    ] = ()  # elements, each with the values that the model knows
    may_be_missing: bool = False  # then NaN stands for a missing value
    columns: tuple[str, ...] = ()  # those that fed it when a circuit was calibrated
    is_batched: bool = False  # --batch has sized its first axis, so a last, short batch may be padded

    def as_numbers(self) -> "Input":
        """Return the same input with no role and no limit, unless it holds categories."""
        return self if self.names else replace(self, role=Role.NUMBERS, limit=None, shown=1)


def describe_input(value: Value) -> Input:
    """Work out an input's role from the nodes that read it."""
    role, limit = _role(value)
    shown = _shown(value) if role is Role.MASK else 1
    return Input(str(value.name), dtype(value), shape(value), role, limit, shown)


def describe_feature(value: Value, label_map: LabelMap) -> Input:
    """Describe an input of a classical model, which may hold categories or missing values and is never a mask."""
    x = describe_input(value)
    if x.name in label_map.strings:
        names = tuple(label_map.strings[x.name])
        x = replace(x, role=Role.CATEGORIES, limit=len(names) + 1, names=names)
    elif x.role in (Role.MASK, Role.POSITIONS) and not x.limit:
        x = x.as_numbers()
    return replace(x, choices=tuple(categories(value).items()), may_be_missing=x.name in label_map.missing)


def _role(value: Value) -> tuple[Role, int | None]:
    name = str(value.name).lower()
    if "mask" in name and not readers(value):
        return Role.MASK, None
    if not readers(value) and not value.is_graph_output():
        return Role.UNUSED, None
    moved = list(_reached(value, lambda node: node.op_type in PASSES_ON))
    if is_float(value):
        if "mask" in name or (any(map(_is_complement, moved)) and _feeds(value, "Softmax")):
            return Role.MASK, None
        for node in moved if rank(value) > 2 else []:
            if _extends_cache(node):
                return Role.CACHE, shape(operands(node)[0])[axis_of(node)]
        return Role.NUMBERS, None
    if steps := _steps_limited(value, moved):
        return Role.LENGTHS, min(steps)
    limit = None if dtype(value) == DataType.BOOL else min(_table_sizes(value), default=None)
    if "position" in name or name in ("pos", "pos_ids") or (limit is None and _turns_rotors(value)):
        return Role.POSITIONS, limit
    if limit is not None:
        return Role.TOKEN_TYPES if "type" in name or "segment" in name else Role.TOKENS, limit
    rulers = [
        x
        for node in moved
        if node.op_type == "Less"
        for x in operands(node)
        if is_constant(x) and size(x) > 1
    ]
    if rulers and rank(value) == 1:
        return Role.LENGTHS, size(rulers[0])
    is_mask = "mask" in name or (_feeds(value, "Softmax", "Exp") and rank(value) > 1)
    return Role.MASK if is_mask else Role.NUMBERS, None


def _steps_limited(value: Value, moved: list[Node]) -> list[int]:
    """The steps of each recurrent layer that takes it for its sequence lengths."""
    copies = {value, *(result(node) for node in moved if node.op_type in PASSES_ON)}
    layers = [
        n for n in moved if n.op_type in ("GRU", "LSTM", "RNN") and not copies.isdisjoint(n.inputs[4:5])
    ]
    return [shape(operands(node)[0])[attribute(node, "layout", 0)] for node in layers]


def _shown(mask: Value) -> int:
    """Follows the mask to where it chooses a fill or switches an Exp off, and counts the negations on the way."""
    seen = set()
    stack = [(mask, 1)]
    while stack:
        value, one = stack.pop()  # the value is 1 where the mask holds `one`
        for node in readers(value):
            others = [x for x in operands(node) if x is not value]
            if node.op_type in ("Mul", "Where") and others:
                fills = [(scalar(x) or 0) <= FILL for x in others]
                if any(fills) and (node.op_type == "Mul" or node.inputs[0] is value):
                    return 1 - one if fills[0] else one
                if made_by(others[0], "Exp"):
                    return one
            is_zero_test = node.op_type == "Equal" and bool(others) and scalar(others[0]) == 0
            negates = node.op_type == "Not" or is_zero_test or _is_complement(node)
            if node not in seen and (negates or node.op_type in (*PASSES_ON, "And", "Or")):
                seen.add(node)
                stack += [(y, 1 - one if negates else one) for y in node.outputs]
    return 1


def _reached(value: Value, passes: Callable[[Node], bool]) -> Iterator[Node]:
    """The nodes that read the value, directly or through nodes that pass it on."""
    seen = set()
    stack = [value]
    while stack:
        for node in readers(stack.pop()):
            if node not in seen:
                seen.add(node)
                yield node
                stack += node.outputs if passes(node) else []


def _feeds(value: Value, *op_types: str) -> bool:
    return any(
        node.op_type in op_types for node in _reached(value, lambda node: not has(node, Trait.CONTRACTS))
    )


def _extends_cache(node: Node) -> bool:
    """A Concat that puts new entries after an input's own. Joining the halves of one tensor is not that."""
    if node.op_type != "Concat" or rank(result(node)) < 3 or any(map(is_constant, operands(node))):
        return False
    cached, new = (
        {x for x in [part, *(x for n in upstream([part]) for x in operands(n))] if x.is_graph_input()}
        for part in (operands(node)[0], operands(node)[-1])
    )
    return len(cached) == 1 and cached.isdisjoint(new)


def _is_complement(node: Node) -> bool:
    return node.op_type == "Sub" and scalar(node.inputs[0]) == 1


def _turns_rotors(value: Value) -> bool:
    reached = _reached(value, lambda node: node.op_type in (*PASSES_ON, "MatMul", "Mul"))
    return {"Sin", "Cos"} <= {node.op_type for node in reached}


def _table_sizes(start: Value) -> Iterator[int]:
    seen = set()
    stack = [(start, 0)]
    while stack:
        value, offset = stack.pop()
        for node in readers(value):
            if _holds_to_a_byte(node, value):
                stack.append((result(node), offset + int(interval(result(node)).low)))
            elif (entries := _entries_indexed(node, value)) is not None:
                yield entries - offset
            elif node not in seen and not is_float(result(node)):
                seen.add(node)
                addends = [number for x in operands(node) if (number := scalar(x)) is not None]
                if node.op_type in ("Add", "Sub") and addends and not _only_wraps(node):
                    stack.append(
                        (result(node), offset + int(addends[0]) * (1 if node.op_type == "Add" else -1))
                    )
                elif (
                    node.op_type in (*PASSES_ON, "Clip", "Max", "Min", "Where")
                    or _takes_in_a_check(node, value)
                ) and dtype(result(node)) != DataType.BOOL:
                    stack += [(output, offset) for output in node.outputs]


def _holds_to_a_byte(node: Node, indices: Value) -> bool:
    """A lookup in the list of all bytes, by which a circuit checks an input's type."""
    table = operands(node)[0]
    if node.op_type != "Gather" or table is indices or not is_constant(table) or shape(table) != (256,):
        return False
    return dtype(table).bitwidth == 8 and bool((np.diff(array(table).astype(int)) == 1).all())


def _takes_in_a_check(node: Node, value: Value) -> bool:
    """The Add of `Builder.required`."""
    return node.op_type == "Add" and node.inputs[0] is value and interval(operands(node)[1]).within(0, 0)


def _only_wraps(node: Node) -> bool:
    """The branch of Where(i < 0, i + n, i) that valid ids never take."""
    return all(reader.op_type == "Where" for reader in readers(result(node)))


def _entries_indexed(node: Node, indices: Value) -> int | None:
    data, *rest = operands(node)
    if node.op_type == "OneHot" and data is indices:
        return shape(result(node))[int(attribute(node, "axis", -1))]
    if not rest or rest[0] is not indices:
        return None
    if node.op_type in ("Gather", "GatherElements", "ScatterElements"):
        return shape(data)[axis_of(node)]
    if node.op_type in ("GatherND", "ScatterND"):
        return min(shape(data)[attribute(node, "batch_dims", 0) :][: shape(indices)[-1]], default=1)
    return shape(data)[1] if node.op_type.endswith("Loss") else None
