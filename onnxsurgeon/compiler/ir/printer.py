"""Writes an integer program as text, with one line for each tensor. docs/design.md explains a line."""

from collections.abc import Iterator

from onnxsurgeon.compiler.ir.operations import CHECKED, is_asserted
from onnxsurgeon.compiler.ir.program import Program
from onnxsurgeon.errors import shape_text


def listing(program: Program) -> Iterator[str]:
    """Yield the program's lines. An origin is a model's own text, so it is quoted and escaped, and stays on its line."""
    names = {x: f"%{number}" for number, x in enumerate(program.tensors)}
    for y, name in names.items():
        arguments = [*map(names.__getitem__, y.operands), *([f"shift={y.shift}"] if y.shift else [])]
        kind = " checked" if y.op in CHECKED else " asserted" if is_asserted(y) else ""
        kind += f", ordinals of {y.encoding.order_of}" if y.encoding and y.encoding.order_of else ""
        kind += ", challenged" if y.is_challenged else ""
        kind += f", laid out for {y.least_bits} bits" if y.least_bits else ""
        line = f"{name} = {y.op}({', '.join(arguments)}) : {shape_text(y.shape)} in [{y.low}, {y.high}]{kind}"
        yield f"{line}  # {y.origin!r}" if y.origin else line
    for lane_bits, y in program.record.items():
        yield f"commit {names[y]} in lanes of {lane_bits} bits"
    yield f"return {', '.join(names[y] for y in program.outputs)}"
