"""What each operator is. Code that needs a kind of operator asks here, and keeps no list of its own."""

import enum
import functools
import itertools

from onnx_ir import Node


class Trait(enum.Flag):
    """A property that an operator has or lacks, whatever its operands are."""

    ELEMENTWISE = enum.auto()  # an element of the result comes from those at its place, after broadcasting
    MOVES = enum.auto()  # each element of the result is one of the first operand's
    RESHAPES = enum.auto()  # and their order stays
    INDEXED = enum.auto()  # its second operand holds positions in the first
    RISING = enum.auto()  # the result never falls when an operand grows
    ROUNDS = enum.auto()  # to a whole number
    COMPARES = enum.auto()
    CONTRACTS = enum.auto()  # it sums products, and so mixes positions
    REDUCES = enum.auto()  # over the axes in its second operand
    RANDOM = enum.auto()

    # What ezkl does with it. An operator that is neither NATIVE nor RESPELT has no place in a circuit.
    NATIVE = enum.auto()  # computes it correctly, as `make conformance` shows
    RESPELT = enum.auto()  # takes it too, but a rule spells it otherwise unless that is skipped
    LOOKUP = enum.auto()  # by a table over the argument's range
    ALIGNS = enum.auto()  # brings its operands to the highest of their scales
    UNSCALED = enum.auto()  # gives a result of scale 0

    # How it treats numbers. The checks use these to choose samples, and to tell where rounding can arise.
    SELECTS = enum.auto()  # each element of the result is an operand's, its negative, or 0 or 1
    POLYNOMIAL = enum.auto()  # it only adds and multiplies, so whole numbers give whole numbers
    DIVIDES = enum.auto()  # its result is a quotient of such sums
    CLAMPS = enum.auto()  # it holds one operand to the bounds that the others give
    BENDS_AT_ZERO = enum.auto()  # it has one formula for negative numbers, and another for positive ones
    PASSES_VALUES = enum.auto()  # for some inputs, an element of an operand comes out unchanged


_TABLE = {
    "Acos Cos Cosh HardSwish Sin Tan": "ELEMENTWISE NATIVE LOOKUP",
    "Acosh Asin Asinh Atan Atanh Erf Exp Log Sigmoid Sinh Tanh": "ELEMENTWISE RISING NATIVE LOOKUP",
    "Abs Cast LeakyRelu Mul Neg Pow Reciprocal": "ELEMENTWISE NATIVE",
    "Relu Sqrt": "ELEMENTWISE RISING NATIVE",
    "Add Max Min": "ELEMENTWISE RISING NATIVE ALIGNS",
    "Sub Where": "ELEMENTWISE NATIVE ALIGNS",
    "Ceil Floor Round": "ELEMENTWISE RISING ROUNDS NATIVE",
    "Sign": "ELEMENTWISE RISING NATIVE UNSCALED",
    "Equal": "ELEMENTWISE COMPARES NATIVE ALIGNS",
    "Greater GreaterOrEqual Less LessOrEqual": "ELEMENTWISE COMPARES NATIVE UNSCALED",
    "And Not Or Xor": "ELEMENTWISE NATIVE UNSCALED",
    "Div": "ELEMENTWISE RESPELT",
    "Mean Softplus Softsign Sum": "ELEMENTWISE RISING",
    "Celu Elu HardSigmoid IsInf IsNaN Mish Mod PRelu Selu Shrink ThresholdedRelu": "ELEMENTWISE",
    "Clip": "RISING RESPELT",  # its bounds are optional, so their places matter
    "Reshape": "MOVES RESHAPES NATIVE",
    "Flatten Squeeze Unsqueeze": "MOVES RESHAPES RESPELT",
    "Expand Slice Transpose": "MOVES NATIVE",
    "Gather GatherElements": "MOVES INDEXED NATIVE",
    "GatherND": "MOVES INDEXED",
    "Split": "MOVES RESPELT",
    "DepthToSpace ReverseSequence SpaceToDepth Tile": "MOVES",
    "ScatterElements ScatterND": "INDEXED NATIVE ALIGNS",
    "Concat": "NATIVE ALIGNS",
    "Conv ConvTranspose Einsum MatMul": "CONTRACTS NATIVE",
    "Gemm": "CONTRACTS RESPELT",
    "ReduceMax ReduceMean ReduceMin ReduceSum": "REDUCES NATIVE",
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceProd ReduceSumSquare": "REDUCES",
    "ArgMax ArgMin": "NATIVE UNSCALED",
    "AveragePool MaxPool Pad Softmax TopK": "NATIVE",
    "BatchNormalization": "RESPELT",
    "Dropout": "RANDOM RESPELT",
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike": "RANDOM",
}
# These traits cut across the groups above. An operator's traits are those of all the rows that name it.
_NUMERIC_TABLE = {
    "Clip Max Min": "CLAMPS SELECTS PASSES_VALUES",
    "Abs Concat Identity ReduceMax ReduceMin Relu Where": "SELECTS PASSES_VALUES",
    "MaxPool Neg Pad Sign TopK Trilu": "SELECTS",
    "Cast ReduceSum Sum": "POLYNOMIAL PASSES_VALUES",
    "Add CumSum Mul ReduceL1 ReduceProd ReduceSumSquare ScatterElements ScatterND Sub": "POLYNOMIAL",
    "Conv ConvTranspose Einsum Gemm MatMul": "POLYNOMIAL",
    "Div Mean ReduceMean": "DIVIDES",
    "LeakyRelu ReduceMean": "PASSES_VALUES",
    "Abs LeakyRelu Relu Sign": "BENDS_AT_ZERO",
}


@functools.cache
def _traits_by_operator() -> dict[str, Trait]:
    found: dict[str, Trait] = {}
    for operators, traits in [*_TABLE.items(), *_NUMERIC_TABLE.items()]:
        for operator, trait in itertools.product(operators.split(), traits.split()):
            found[operator] = found.get(operator, Trait(0)) | Trait[trait]
    return found


def has(node: Node, *traits: Trait) -> bool:
    """Tell whether the node's operator has all of these traits."""
    return node.op_type in having(*traits)


@functools.cache
def having(*traits: Trait) -> tuple[str, ...]:
    """Return the names of the operators that have all of these traits, in alphabetical order."""
    return tuple(
        sorted(name for name, own in _traits_by_operator().items() if all(trait in own for trait in traits))
    )
