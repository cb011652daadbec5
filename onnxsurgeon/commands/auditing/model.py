"""The model that the auditor holds, at the sizes of the circuit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput, CannotFix, Rejected, listed
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.schema import InputSchema
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.load import Source
from onnxsurgeon.surgery.checks.fidelity import Answers
from onnxsurgeon.surgery.checks.original import DoesNotRun, Original
from onnxsurgeon.surgery.checks.reference import Reference
from onnxsurgeon.surgery.guessing import bound_to_sizes_of
from onnxsurgeon.surgery.passes import Surgery

DO_NOT_VOUCH = "If these are the files that you were told of, do not vouch for this key."


@dataclass(frozen=True)
class HeldModel:
    """A model that takes the circuit's inputs and has its outputs. `of` checks that."""

    surgery: Surgery  # which has gone only as far as to bind the sizes and to find the inputs' roles
    schema: InputSchema
    reference: Reference

    @classmethod
    def of(cls, source: Source, schema: InputSchema, outputs: Sequence[str], scratch: Path) -> Self:
        """Bind the model to the circuit's sizes. `outputs` names those from which the key's outputs follow."""
        theirs = {value.name for value in source.inputs}
        given = schema.inputs_among(theirs)
        strangers = [x.name for x in given if x.name not in theirs]
        if strangers := [*strangers, *(name for name in outputs if name not in source.output_names)]:
            raise Rejected(f"the circuit has {listed(strangers)}, which {source.path} lacks.", DO_NOT_VOUCH)
        if (source.label_map or LabelMap()).strings != schema.label_map.strings:
            raise Rejected(f"{source.path} has other categories or classes than the circuit.", DO_NOT_VOUCH)
        pinned = {name: values for name, values in schema.pinned.items() if name in theirs}
        try:
            surgery = bound_to_sizes_of(source, given, outputs, pinned)
        except (BadInput, CannotFix) as error:
            advice = "For a circuit that was compiled with --resize, give the model at its new sizes."
            message = f"{source.path} does not run at the circuit's sizes: {error.message}"
            raise Rejected(message, advice) from None
        inputs = surgery.model.original_inputs
        described = {x.name: (x.shape, x.names) for x in inputs}
        for x in (x for x in given if described.get(x.name) != (x.shape, x.names)):
            raise Rejected(f"the circuit reads {x.name} otherwise than {source.path} does.", DO_NOT_VOUCH)
        # A classifier's scores show whether its label is near a tie, even if the circuit leaves them out.
        wanted = source.output_names if source.is_classical or len(source.output_names) == 2 else outputs
        original = Original(source, wanted, scratch)
        return cls(surgery, schema, Reference(original, inputs, [], schema.last_token))

    @property
    def pinned(self) -> Tensors:
        """The inputs that are held at one value, so that nothing is learnt about any other."""
        return self.surgery.model.pinned

    @property
    def inputs(self) -> list[Input]:
        """The model's inputs, with the roles that its own graph gives them. Ids stand in for embedding rows."""
        own = {x.name: x for x in self.surgery.model.original_inputs}
        outside = [x for x in self.schema.lookups if x.ids.name not in own]
        rows = {x.input for x in outside}
        return [*(x for x in own.values() if x.name not in rows), *dict.fromkeys(x.ids for x in outside)]

    def answers(self, samples: Mapping[int, Tensors]) -> Answers:
        """Run the model. Each sample holds a value for each of `inputs`."""
        types = {x.name: np.empty(0, x.type.numpy()) for x in self.surgery.model.original_inputs}
        feeds = {at: self.schema.for_original(x | self.pinned, types) for at, x in samples.items()}
        try:
            return Answers.of(self.reference, feeds)
        except DoesNotRun as error:
            raise Rejected(error.message, DO_NOT_VOUCH) from None
