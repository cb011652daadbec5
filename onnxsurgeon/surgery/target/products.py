"""How ezkl sees a product, and which products it binds.

The tract inside ezkl makes one operator, an Einsum, of every MatMul, Gemm, Einsum and 1x1 Conv. ezkl then either
lays out one dot product per result, or checks all results at once by Freivalds' method. That check does not bind
the results, so a prover can forge them. The axes alone decide which way it goes (ezkl's einsum/analysis.rs).
"""

import math
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import Node, Value

from onnxsurgeon.model.graph.evaluate import array, scalar
from onnxsurgeon.model.graph.values import (
    attribute,
    axis_of,
    is_constant,
    made_by,
    only_reader,
    operands,
    rank,
    result,
    shape,
)

OTHER_LETTERS = "".join(letter for letter in string.ascii_letters if letter not in "kmn")


@dataclass(frozen=True)
class Product:
    """A product in Einsum's notation, with a letter for each axis."""

    factors: Sequence[Value]
    terms: Sequence[str]  # the axes of each factor
    kept: str  # the axes of the result
    lengths: dict[str, int]
    gains: Sequence[float] = ()  # numbers that have been taken out of the factors

    @property
    def summed(self) -> list[str]:
        """The letters of the axes that are summed over."""
        return [letter for letter in self.lengths if letter not in self.kept]

    @property
    def multiplications(self) -> int:
        """The number of terms in all results together."""
        return math.prod(self.lengths.values())

    @property
    def is_bound(self) -> bool:
        """Whether ezkl's default settings lay out each dot product, and so bind the results.

        Axes of size 1 do not count. ezkl takes Freivalds' check if the result has an axis, some axis is shared
        between factors, and two or more axes are not.
        """
        uses = Counter(
            letter for term, x in zip(self.terms, self.factors) for letter, n in zip(term, shape(x)) if n > 1
        )
        unshared = list(uses.values()).count(1)
        return unshared < 2 or unshared == len(uses) or uses.keys().isdisjoint(self.kept)


def product_of(node: Node) -> Product | None:
    """The Einsum that tract makes of the node, if it makes one. It leaves out a bias and Gemm's constant factors."""
    factors = operands(node) if node.op_type == "Einsum" else operands(node)[:2]
    match node.op_type:
        case "Einsum":  # as the rule plain-einsum leaves it
            left, _, kept = attribute(node, "equation").replace(" ", "").partition("->")
            terms = left.split(",")
        case "MatMul":
            a, b = map(rank, factors)
            batch = OTHER_LETTERS[: max(a, b, 2) - 2]
            rows = "m" * (a > 1)
            columns = "n" * (b > 1)
            terms = [f"{batch}{rows}k"[-a:], f"{batch}k{columns}"[-b:]]
            kept = batch + rows + columns
        case "Gemm":
            terms = ["km" if attribute(node, "transA") else "mk", "nk" if attribute(node, "transB") else "kn"]
            kept = "mn"
        case "Conv" if _is_pointwise(node):
            places = OTHER_LETTERS[: rank(factors[0]) - 2]
            terms = [f"mk{places}", f"nk{places}"]
            kept = f"mn{places}"
        case _:
            return None
    lengths: dict[str, int] = {}
    for term, x in zip(terms, factors):
        lengths |= {letter: max(n, lengths.get(letter, 1)) for letter, n in zip(term, shape(x))}
    if node.op_type == "Conv":  # with strides, tract first drops the places that no result reads
        lengths |= zip(kept, shape(result(node)))
    return Product(factors, terms, kept, lengths)


def _is_pointwise(conv: Node) -> bool:
    kernel = shape(operands(conv)[1])[2:]
    return (
        math.prod(kernel) == 1 and attribute(conv, "group", 1) == 1 and not any(attribute(conv, "pads", []))
    )


def is_unbound(node: Node) -> bool:
    """Whether ezkl's default settings would take Freivalds' check for the node."""
    return (product := product_of(node)) is not None and not product.is_bound


def is_product_in_conv(node: Node) -> bool:
    """Whether the node is a Conv that only multiplies matrices, as the rule bind-products writes a large product.

    Each channel of the image is a matrix, and each kernel covers one whole column of it, or one whole row.
    The two Gathers that `fix` puts after a Conv must follow, so a Conv in a model that is yet to be fixed is not one.
    """
    if node.op_type != "Conv" or len(operands(node)) > 2 or rank(result(node)) != 4:
        return False
    (images, matrices, height, width), kernels = map(shape, operands(node))
    return (
        images == 1
        and kernels[1:] in ((1, height, 1), (1, 1, width))
        and attribute(node, "group", 1) == matrices
        and list(attribute(node, "strides", [])) == [1, 1]
        and not node.attributes.keys() & {"auto_pad", "dilations", "pads"}
        and after_veil(result(node)) is not None
    )


def after_veil(y: Value) -> Value | None:
    """The value after two Gathers that reverse y's second axis and reverse it back, if nothing else reads y."""
    backwards = np.arange(shape(y)[1])[::-1]
    for _ in range(2):
        gather = only_reader(y, "Gather")
        if gather is None or axis_of(gather) != 1 or not is_constant(indices := operands(gather)[1]):
            return None
        if not np.array_equal(array(indices), backwards):
            return None
        y = result(gather)
    return y


def without_repeats(node: Node) -> Product | None:
    """For an Einsum of two factors of which the rule bind-products has repeated one, the product before that."""
    product = product_of(node) if node.op_type == "Einsum" else None
    if product is None or len(product.factors) != 2:
        return None
    for at in range(2):
        x, gains = without_gains(product.factors[at])
        if gather := made_by(x, "Gather"):
            (once, indices), axis = operands(gather), axis_of(gather)
            is_repeat = shape(once)[axis] == 1 and is_constant(indices) and rank(indices) == 1
            if is_repeat and product.terms[at][axis] in set(product.kept) & set(product.terms[1 - at]):
                factors = [once if place == at else y for place, y in enumerate(product.factors)]
                return replace(product, factors=factors, gains=gains)
    return None


def without_gains(x: Value) -> tuple[Value, list[float]]:
    """x before it was multiplied by single numbers, and those numbers."""
    gains = []
    while (step := made_by(x, "Mul")) and (gain := scalar(operands(step)[1])) is not None:
        if shape(operands(step)[0]) != shape(x):
            break
        x = operands(step)[0]
        gains.append(gain)
    return x, gains
