"""Checks that what a key says is what the program publishes, and what the model has.

A key's digest covers its names, labels and scales, but its maker chose them. So all that the program publishes is
decoded here as a verifier would decode it, and each name is read again against the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.commands import disclosure
from onnxsurgeon.commands.auditing.binding import pins_its_inputs
from onnxsurgeon.commands.auditing.model import DO_NOT_VOUCH, HeldModel
from onnxsurgeon.commands.commit import record_key
from onnxsurgeon.commands.compile import UNKNOWN
from onnxsurgeon.compiler.constraints.gates import flat
from onnxsurgeon.compiler.ir.interpreter import Trace, encoded, interpret
from onnxsurgeon.compiler.ir.program import Array
from onnxsurgeon.compiler.quantize.disclosure import Disclosure, Selection, fields
from onnxsurgeon.errors import BadInput, Rejected, listed
from onnxsurgeon.model.data import record
from onnxsurgeon.model.data.schema import InputSchema
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.folder import CircuitFolder
from onnxsurgeon.proving.formats import Key, Port, Terms


@dataclass(frozen=True)
class StatedCircuit:
    """A program together with a key's account of it. `of` checks the words, and `run` the values."""

    folder: CircuitFolder
    key: Key
    public: list[Selection]  # What the public inputs name, unless they are all of the circuit's own.
    committed: list[record.Field]

    @classmethod
    def of(cls, folder: CircuitFolder, key: Key, terms: Terms, model: HeldModel) -> Self:
        """Raise `Rejected` unless the key describes the outputs, the public inputs and the record as they are."""
        if sum(x.size for x in key.outputs + key.public_inputs) != sum(
            y.size for y in folder.program.outputs
        ):
            raise _untrue("the number of values that its proofs show")
        _require_inputs(folder.schema)
        _require_outputs(key, terms, model)
        public, committed = _public(folder, key, terms), _committed(folder, terms, model)
        shown, selections = (
            sum(y.size for y in key.outputs),
            None if key.public_inputs and not public else public,
        )
        if not pins_its_inputs(folder.program, folder.schema, shown, selections, committed):
            raise _untrue(
                "the record or the public inputs, since a prover could have it compute with other values"
            )
        return cls(folder, key, public, committed)

    def run(self, samples: Sequence[Tensors]) -> list[Tensors | None]:
        """Return the outputs that a proof of each sample would show, or None where there is no proof."""
        program = self.folder.program
        integers = [encoded(program, self.folder.schema.feeds(x).values()) for x in samples]
        traces = interpret(program, integers, program.results)
        return [None if trace.refusal else self._shown(x, trace) for x, trace in zip(samples, traces)]

    def _shown(self, sample: Tensors, trace: Trace) -> Tensors:
        program, key = self.folder.program, self.key
        published = flat([trace.values[y] for y in program.outputs])
        inputs = ports.decoded(key.public_inputs, published[sum(y.size for y in key.outputs) :])
        given = {x.name: x.of(sample[x.input.name]) for x in self.public} or self.folder.schema.feeds(sample)
        for port in key.public_inputs:
            if not np.array_equal(inputs[port.name], _rounded(port, given[port.name]), equal_nan=True):
                raise _untrue(f"the value of the public input {port.name}")
        hashed = [(lane_bits, trace.values[x].tolist()) for lane_bits, x in program.record.items()]
        if hashed != list(record.integers(self.committed, sample).items() if self.committed else []):
            raise _untrue("the record, since the circuit commits to other values than it computes with")
        return ports.decoded(key.outputs, published)


def _require_inputs(schema: InputSchema) -> None:
    """What a key says of the input covers those that data must hold. Any other would be left to the prover."""
    taken = [x.name for x in schema.taken]
    derived = [*map(schema.label_map.missing.get, taken), *(x.input for x in schema.lookups)]
    if others := listed(name for name in schema.order if name not in (*taken, *derived)):
        raise _untrue(f"the input, since the circuit also takes {others}")


def _require_outputs(key: Key, terms: Terms, model: HeldModel) -> None:
    """A revealed text must mean what the circuit is compared with, and each class must have the model's name for it."""
    try:
        meant = disclosure.Wishes([x.name for x in terms.reveals]).reveals(model.surgery)
    except BadInput as error:
        raise _untrue(f"what it reveals, since {error.message.removesuffix('.')}") from None
    if meant != terms.reveals:
        raise _untrue("what it reveals, since the circuit compares something else than the text says")
    own = {y.name: y for y in disclosure.model_outputs(model.surgery)}
    expected = {x.name: disclosure.revealed_port(x, own[x.output]) for x in meant} or own
    for y in key.outputs:
        for stated, known in ((y.labels, expected[y.name].labels), (y.names, expected[y.name].names)):
            if stated and not known:
                raise Rejected(
                    f"the key names the classes of {y.name} {listed(stated)}, and the model names none.",
                    "If a config.json names them, put it beside the model.",
                )
            if stated and stated != known:
                raise _untrue(f"the classes of {y.name}, which the model calls {listed(known)}")


def _public(folder: CircuitFolder, key: Key, terms: Terms) -> list[Selection]:
    schema, names = folder.schema, [x.name for x in key.public_inputs]
    is_whole = names == schema.order
    try:
        public = [] if is_whole else [disclosure.selection(name, schema) for name in names]
    except BadInput as error:
        raise _untrue(f"its public inputs, since {error.message.removesuffix('.')}") from None
    if public and names != [x.name for x in public]:
        raise _untrue("the names of its public inputs")
    taken = {x.name: x for x in schema.taken} | {x.name: x.input for x in public}
    for port in key.public_inputs:
        strings, columns = (x.names, x.columns) if (x := taken.get(port.name)) else ((), ())
        if port.names != ([*strings, UNKNOWN] if strings else []) or port.labels not in ([], [*columns]):
            raise _untrue(f"the categories or the columns of the public input {port.name}")
    if terms.hides_input != disclosure.hides_input(Disclosure(public_input=is_whole, public=public), schema):
        raise _untrue("whether some of the input stays secret")
    return public


def _committed(folder: CircuitFolder, terms: Terms, model: HeldModel) -> list[record.Field]:
    """Describe the record again from the model's inputs. Only how a table is read comes from the folder."""
    schema = folder.schema
    if terms.record is None:
        return []
    if schema.lookups:
        raise _untrue("the record, since the circuit does not take the ids")
    own = {x.name: x for x in model.inputs}
    inputs = [replace(own[x.name], columns=x.columns, is_batched=x.is_batched) for x in schema.taken]
    committed = fields(inputs, dict(zip(schema.order, folder.program.inputs, strict=True)))
    if record_key(committed, bool(schema.last_token)) != terms.record:
        raise _untrue("the layout of its record")
    return committed


def _rounded(port: Port, given: Array) -> Array:
    """Return a public input as the key says that it is shown: exactly, or to the nearest of its steps."""
    if given.dtype.kind != "f":
        return given
    encoding = ports.encoding(port)
    return np.where(np.isnan(given), np.nan, encoding.decode(encoding.encode(np.nan_to_num(given))))


def _untrue(what: str) -> Rejected:
    return Rejected(f"the key is wrong about {what}.", DO_NOT_VOUCH)
