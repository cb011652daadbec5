"""The inputs of a finished model, as its user thinks of them."""

from pathlib import Path

from onnxsurgeon.analysis.roles import Input
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.data import embeddings
from onnxsurgeon.data.reading import read_data
from onnxsurgeon.data.samples import Padding, sample
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.files import notes
from onnxsurgeon.files.load import Source
from onnxsurgeon.options import Options
from onnxsurgeon.surgery.catalogue import select
from onnxsurgeon.surgery.passes import Operation, make_static
from onnxsurgeon.surgery.trial import symbolic_sizes


class Interface:
    """Where the embeddings are outside, users give ids and the model takes rows."""

    def __init__(self, operation: Operation) -> None:
        self.operation, source = operation, operation.source
        outside = notes.read(source.model, notes.EMBEDDINGS_OUTSIDE)
        self._lookups = embeddings.load_tables(source.path) if outside else []
        self._own = operation.original_inputs
        ids = {lookup.input: lookup.ids for lookup in self._lookups}
        self.inputs: list[Input] = list({(x := ids.get(own.name, own)).name: x for own in self._own}.values())

    def feeds(self, given: Tensors) -> Tensors:
        """In the model's order."""
        known = {**embeddings.look_up(self._lookups, given), **self.operation.pinned}
        return {x.name: known[x.name] for x in self._own}

    def generate(self, seed: int, padded: bool = False, positive: bool = False) -> Tensors:
        return sample(self.inputs, seed, Padding.RIGHT if padded else Padding.NONE, positive)

    def read(self, path: Path) -> Tensors:
        return read_data(path, [self._own, self.inputs])


def static_interface(source: Source) -> Interface:
    if symbolic_sizes(source):
        raise CannotFix(
            f"{source.path} has symbolic sizes.",
            "Run `onnxsurgeon fix` first; `onnxsurgeon inspect` suggests its flags.",
        )
    options = Options()
    return Interface(make_static(source, options, select(options)[0]))
