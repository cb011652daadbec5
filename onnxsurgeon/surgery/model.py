"""The static model: a graph in which every size is a number, and how its interface differs from the original's."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir
from onnx_ir import Value

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.model.analysis.roles import Input
from onnxsurgeon.model.data.embeddings import Lookup, look_up
from onnxsurgeon.model.files import notes
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.save import SplitModel
from onnxsurgeon.model.graph.export import export
from onnxsurgeon.model.graph.values import is_used
from onnxsurgeon.surgery.engine.rewrite import Firing


@dataclass
class StaticModel:
    """A graph whose shapes are all known, with the record of how it was made from the original."""

    graph: ir.Graph
    output_names: list[str]
    original: onnx.ModelProto  # for its descriptive fields
    pinned: Tensors
    firings: list[Firing]
    original_inputs: list[Input] = field(default_factory=list)
    last_token_outputs: list[str] = field(default_factory=list)
    lookups: list[Lookup] = field(default_factory=list)
    label_map: LabelMap | None = None
    warnings: list[str] = field(default_factory=list)
    kept_inputs: set[str] = field(default_factory=set)  # These stay even if no node reads them.

    @property
    def inputs(self) -> dict[str, Value]:
        """The inputs that the graph reads or that are kept, by name."""
        return {str(x.name): x for x in self.graph.inputs if is_used(x) or x.name in self.kept_inputs}

    @property
    def outputs(self) -> dict[str, Value]:
        """The outputs, by name and in order."""
        return dict(zip(self.output_names, self.graph.outputs, strict=True))

    @property
    def original_inputs_in_use(self) -> list[Input]:
        """The original's inputs that still matter: directly, as ids of a lookup outside, or through a flag."""
        names = {*self.inputs, *(lookup.ids.name for lookup in self.lookups)}
        flags = (self.label_map or LabelMap()).missing
        return [x for x in self.original_inputs if x.name in names or flags.get(x.name) in names]

    def feeds(self, original: Tensors) -> Tensors:
        """Turn values for the original's inputs into values for this model's."""
        feeds = (self.label_map or LabelMap()).flagged(look_up(self.lookups, original))
        return {name: feeds[name] for name in self.inputs}

    def export(self, inputs: Mapping[str, Value] | None = None) -> SplitModel:
        """Return the model as ONNX, with metadata that tells later commands how it differs from the original."""
        model = export(self.inputs if inputs is None else inputs, self.outputs, self.original)
        inexact = (rule.name for rule, _ in self.firings if rule.bound or rule.hides_positions)
        notes.add(model.proto, notes.INEXACT_RULES, inexact)
        notes.add(model.proto, notes.LAST_TOKEN, self.last_token_outputs)
        notes.add(model.proto, notes.EMBEDDINGS_OUTSIDE, (lookup.input for lookup in self.lookups))
        if self.label_map:
            notes.write(model.proto, notes.LABEL_MAP, self.label_map.to_json())
        return model
