"""Checks that the record and the public inputs pin the circuit's inputs, whatever integers a prover chooses.

Samples cannot show that, since they only try honest encodings. So the operations behind those values may only be
moves, linear arithmetic, and constant tables that a category indexes. Each value is then a sum of functions of single
inputs, and comparing it with the true one on random integers and on every category settles whether they are equal.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onnxsurgeon.compiler.constraints.gates import flat
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.ir.interpreter import interpret
from onnxsurgeon.compiler.ir.program import Array, Program, Tensor, sources
from onnxsurgeon.compiler.quantize import disclosure
from onnxsurgeon.compiler.quantize.disclosure import Selection
from onnxsurgeon.model.data import record
from onnxsurgeon.model.data.schema import InputSchema

# A flag that is added where it should not be shows in half of the trials, so this many miss it by a chance of 2^-128.
TRIALS = 128


def pins_its_inputs(
    program: Program,
    schema: InputSchema,
    shown: int,
    public: Sequence[Selection] | None,
    fields: Sequence[record.Field],
) -> bool:
    """Tell whether the program's record and public inputs are those of its inputs, for all integers within their bounds.

    `shown` counts the values that it publishes before the public inputs. `public` is None if all inputs are public.
    """
    entered = dict(zip(schema.order, program.inputs, strict=True))
    ends = np.cumsum([y.size for y in program.outputs])
    stated = [*(y for y, end in zip(program.outputs, ends) if end > shown), *program.record.values()]
    categories = {entered[field.input.name] for field in fields if field.input.names}
    true = _true_values(entered, schema, public, fields)
    behind = _behind(program, stated)
    if list(program.record) != list(true.record) or not all(
        _is_separable(y, categories) for y in behind.tensors
    ):
        return False
    for described in {*(x.input for x in public or ()), *(field.input for field in fields)}:
        x = entered[described.name]
        if described.names and (x.low, x.high) != (0, len(described.names)):
            return False
        if described.may_be_missing and 2 * x.peak >= disclosure.encoding_of(x).missing:
            return False
    trials = list(_trials(program.inputs, categories)) if stated or true.results else []
    return all(map(np.array_equal, _values(behind, trials), _values(true, trials)))


def _true_values(
    entered: Mapping[str, Tensor],
    schema: InputSchema,
    public: Sequence[Selection] | None,
    fields: Sequence[record.Field],
) -> Program:
    builder = ProgramBuilder()
    inputs = list(map(builder.append, entered.values()))
    flags = {name: entered.get(flag) for name, flag in schema.label_map.missing.items()}
    needed = {x.input.name for x in public or ()} | {field.input.name for field in fields}
    given = {name: disclosure.as_given(builder, entered[name], flags.get(name)) for name in needed}
    outputs = (
        inputs if public is None else [disclosure.selected(builder, x, given[x.input.name]) for x in public]
    )
    return builder.program(inputs, outputs, [], disclosure.recorded(builder, fields, given))


def _behind(program: Program, results: list[Tensor]) -> Program:
    """Return the program of just these results, without the checks that would refuse most random integers."""
    builder = ProgramBuilder()
    for x in program.tensors:
        builder.append(x)
    return builder.program(program.inputs, results, [])


def _is_separable(y: Tensor, categories: set[Tensor]) -> bool:
    if y.op == "lookup":
        table, index = y.operands
        return not sources(table) and categories.issuperset(sources(index))
    if y.op in ("mul", "matmul"):
        return not all(map(sources, y.operands))
    return y.op in ("input", "constant", "take", "add")


def _trials(inputs: Sequence[Tensor], categories: set[Tensor]) -> Iterator[list[Array]]:
    """Draw integers from the inputs' whole bounds. Each element of a category's input goes through all of its values."""
    rng = np.random.default_rng()
    starts = {x: rng.integers(x.high + 1, size=x.shape) for x in categories}
    for turn in range(max([TRIALS, *(x.high + 1 for x in categories)])):
        yield [
            np.asarray(
                (starts[x] + turn) % (x.high + 1) if x in starts else rng.integers(x.low, x.high + 1, x.shape)
            )
            for x in inputs
        ]


def _values(program: Program, trials: list[list[Array]]) -> Iterator[Array]:
    for trace in interpret(program, trials, program.results):
        yield flat([] if trace.refusal else [trace.values[y] for y in program.results])
