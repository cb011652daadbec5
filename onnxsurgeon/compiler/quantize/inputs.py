"""Brings a model's inputs into the integer program, each within a range that the circuit checks."""

import math
from collections.abc import Collection, Mapping

import numpy as np
from onnx_ir import Value

from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.program import Tensor
from onnxsurgeon.compiler.quantize.input_ranges import InputRange
from onnxsurgeon.compiler.quantize.parameters import whole_range
from onnxsurgeon.compiler.quantize.plan import LoweringPlan
from onnxsurgeon.model.analysis.interval import number_type
from onnxsurgeon.model.analysis.roles import Role
from onnxsurgeon.model.graph.values import dtype, is_float, rank

COMPARED_WHOLE = 2**31  # The range of a whole number that is only compared, such as the code of a category.


def whole_bounds(plan: LoweringPlan, value: Value) -> tuple[int, int]:
    """Return the range of an input of integers. Its role decides that where it can, and calibration otherwise."""
    described, seen = plan.model.inputs[value], plan.model.seen[value]
    of_type = number_type(dtype(value)).finite
    low, high = whole_range(seen, (of_type.low, of_type.high))
    if described.role in (Role.TOKENS, Role.TOKEN_TYPES, Role.POSITIONS) and described.limit:
        low = 0 if "ids" in described.name else max(-described.limit, int(of_type.low))
        high = described.limit - 1
    elif described.role in (Role.MASK, Role.CATEGORIES):
        low, high = 0, 1 if described.role is Role.MASK else len(described.names)
    elif value in plan.ordinals.only_compared:
        reach = max(COMPARED_WHOLE, high + 1)
        low, high = int(max(-reach, of_type.low)), int(min(reach - 1, of_type.high))
    if columns := plan.model.columns.get(value):
        wanted = columns.range.limited_to(low, high)
        low, high = min(low, int(wanted.low.min())), max(high, int(wanted.high.max()))
    return min(low, int(seen.low.min())), max(high, int(seen.high.max()))


def accepted_range(plan: LoweringPlan, value: Value, x: Tensor) -> InputRange:
    """Return what the circuit accepts of an input of plain numbers. A float that is only compared may be any."""
    calibrated = plan.model.columns[value].range
    if not is_float(value):
        return calibrated.limited_to(x.low, x.high)
    is_only_compared = value in plan.ordinals.inputs and value not in plan.needed
    return calibrated.limited_to(-math.inf, math.inf) if is_only_compared else calibrated


def input_checks(
    builder: ProgramBuilder, plan: LoweringPlan, entered: Mapping[Value, Tensor], visible: Collection[Value]
) -> list[Tensor]:
    """Return the checks that hold columns to their stated ranges, and the number beside a missing value to 0.

    A stated range demands that x - low and high - x are not negative, unless the value is missing. The second kind is
    needed only for the `visible` inputs, which a proof shows or commits to. There a dishonest prover could otherwise show any number beside the flag.
    """
    checks = []
    for value, bounds in ((value, columns.range) for value, columns in plan.model.columns.items()):
        if bounds.is_stated.any() and (encoding := entered[value].encoding):
            builder.origin = f"the range of the input {value.name}"
            flag = entered[plan.model.flags[value]] if value in plan.model.flags else builder.constant(0)
            is_present = builder.sub(builder.constant(1), flag)
            applies = builder.times(is_present, bounds.along_axis(bounds.is_stated, rank(value)))
            for side, end in ((1, bounds.low), (-1, bounds.high)):
                edge = encoding.encode(bounds.along_axis(np.where(bounds.is_stated, end, 0), rank(value)))
                gap = builder.mul(builder.times(builder.plus(entered[value], -edge), side), applies)
                checks.append(builder.within(gap, 0, 2 ** gap.peak.bit_length() - 1))
    for value, flag_value in plan.model.flags.items():
        if value in visible and (encoding := entered[value].encoding):
            builder.origin = f"the missing values of {value.name}"
            shown = builder.mul(entered[flag_value], builder.plus(entered[value], -encoding.zero))
            checks.append(builder.within(shown, 0, 0))
    return checks
