"""Dimension expressions as exporters write them: `past + 1`, `floor(W/2 - 1/2) + 1`, `Min(1, past)`.

Python's parser reads them and this module evaluates the tree. Nothing is executed.
"""

import ast
import functools
import math
import operator
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from onnxsurgeon import limits
from onnxsurgeon.errors import BadInput

LARGEST = 2**64
HYPHENATED = re.compile(r"(?<![\w.])[^\W\d]\w*(-\w+)*-[^\W\d]\w*(-\w+)*(?![\w(])")
HYPHEN = "\u203f"  # stands for a hyphen inside a name, where Python's parser allows it
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": abs,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "floor": math.floor,
    "floordiv": operator.floordiv,
    "max": max,
    "min": min,
    "mod": operator.mod,
}


@dataclass(frozen=True)
class Expression:
    """A parsed dimension: a bare symbol, or arithmetic on symbols."""

    text: str
    symbols: tuple[str, ...]
    tree: ast.expr | None  # None for a bare symbol

    def evaluate(self, sizes: Mapping[str, int]) -> int | None:
        """Return the size, or None if a symbol is unknown or the result is negative or fractional."""
        if not all(symbol in sizes for symbol in self.symbols):
            return None
        if self.tree is None:
            return sizes[self.text]
        try:
            value = _evaluate(self.tree, sizes)
        except (ZeroDivisionError, TypeError):
            return None
        except OverflowError:
            raise BadInput(
                f"the dimension {self.text} is beyond the limit of 2^64.", "Give its input a --shape."
            ) from None
        return int(value) if value.denominator == 1 and value >= 0 else None

    def solve(self, total: int, sizes: Mapping[str, int]) -> tuple[str, int] | None:
        """The value of the one unknown symbol, where the expression is linear in it."""
        unknown = [symbol for symbol in self.symbols if symbol not in sizes]
        if len(unknown) != 1 or any(
            isinstance(node, ast.Call | ast.FloorDiv | ast.Mod | ast.Pow) for node in self._nodes
        ):
            return None
        if self.tree is None:
            return unknown[0], total
        try:
            at_one, at_two = (_evaluate(self.tree, {**sizes, unknown[0]: probe}) for probe in (1, 2))
            root = 1 + (total - at_one) / (at_two - at_one)
        except (ZeroDivisionError, OverflowError):
            return None
        solved = root >= 0 and self.evaluate({**sizes, unknown[0]: int(root)}) == total
        return (unknown[0], int(root)) if solved else None

    @property
    def _nodes(self) -> list[ast.AST]:
        return [] if self.tree is None else list(ast.walk(self.tree))


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    """Text that is no arithmetic, such as `DynamicDimension.0` or `batch-size`, is one symbol."""
    symbol = Expression(text, (text,), None)
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise BadInput(
            f"the dimension {text[:40]}... is longer than the limit of {limits.EXPRESSION_CHARACTERS} characters.",
            "Give its input a --shape.",
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_with_joined_names(text.strip()), mode="eval").body
        for name in (node for node in ast.walk(tree) if isinstance(node, ast.Name)):
            name.id = name.id.replace(HYPHEN, "-")
        names = _symbols(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return symbol
    return symbol if isinstance(tree, ast.Name) else Expression(text, tuple(dict.fromkeys(names)), tree)


def with_subtractions(text: str, symbols: Collection[str]) -> str:
    """`total-past` is a difference after all where each of its words is a symbol of its own."""

    def spaced(name: re.Match[str]) -> str:
        words = name[0].split("-")
        return " - ".join(words) if all(word in symbols or word.isdecimal() for word in words) else name[0]

    return HYPHENATED.sub(spaced, text)


def _with_joined_names(text: str) -> str:
    """A hyphen between words joins them, except in arithmetic that is written without any space."""
    if " " not in text and not HYPHENATED.fullmatch(text):
        return text
    return HYPHENATED.sub(lambda name: name[0].replace("-", HYPHEN), text)


def _symbols(tree: ast.expr) -> list[str]:
    match tree:
        case ast.Name(name):
            return [name]
        case ast.Constant(value) if type(value) in (int, float):
            return []
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            return _symbols(left) + _symbols(right)
        case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
            return _symbols(operand)
        case ast.Call(ast.Name(name), arguments, []) if name.lower() in FUNCTIONS:
            return [symbol for argument in arguments for symbol in _symbols(argument)]
    raise ValueError("not arithmetic")


def _evaluate(tree: Any, sizes: Mapping[str, int]) -> Fraction:
    match tree:
        case ast.Name(name):
            value = sizes[name]
        case ast.BinOp(left, op, right):
            a, b = _evaluate(left, sizes), _evaluate(right, sizes)
            if isinstance(op, ast.Pow) and abs(b) > 64:
                raise OverflowError
            value = OPERATORS[type(op)](a, b)
        case ast.UnaryOp(op, operand):
            value = OPERATORS[type(op)](_evaluate(operand, sizes))
        case ast.Call(ast.Name(name), arguments):
            value = FUNCTIONS[name.lower()](*(_evaluate(argument, sizes) for argument in arguments))
        case _:
            value = tree.value
    fraction = Fraction(value)
    if max(abs(fraction.numerator), fraction.denominator) > LARGEST:
        raise OverflowError
    return fraction
