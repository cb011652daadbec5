"""The inputs of a finished model, as its user thinks of them."""

from collections.abc import Sequence
from pathlib import Path

from onnxsurgeon.analysis.roles import Input
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.data import embeddings
from onnxsurgeon.data.reading import read_data
from onnxsurgeon.data.samples import Padding, Spread, sample
from onnxsurgeon.data.text import from_text
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.files import notes
from onnxsurgeon.files.load import Source
from onnxsurgeon.options import Options
from onnxsurgeon.sizes.bind import symbolic_sizes
from onnxsurgeon.surgery.passes import Surgery, find_roles


class Interface:
    """Where the embeddings are outside, users give ids and the model takes rows."""

    def __init__(self, surgery: Surgery) -> None:
        self.surgery, self.model, source = surgery, surgery.model, surgery.source
        outside = notes.read(source.model, notes.EMBEDDINGS_OUTSIDE)
        self._lookups = embeddings.load_tables(source.path) if outside else []
        self._own = self.model.original_inputs
        ids = {lookup.input: lookup.ids for lookup in self._lookups}
        self.inputs: list[Input] = list({(x := ids.get(own.name, own)).name: x for own in self._own}.values())

    @property
    def has_embeddings_outside(self) -> bool:
        return bool(self._lookups)

    def feeds(self, given: Tensors) -> Tensors:
        """In the model's order."""
        known = {**embeddings.look_up(self._lookups, given), **self.model.pinned}
        return {x.name: known[x.name] for x in self._own}

    def generate(self, seed: int, padded: bool = False, spread: Spread = Spread.USUAL) -> Tensors:
        return sample(self.inputs, seed, Padding.RIGHT if padded else Padding.NONE, spread)

    def from_text(
        self, texts: Sequence[str], pair: str | None, tokenizer: str, seed: int
    ) -> tuple[Tensors, list[str]]:
        answers_last = bool(notes.read(self.model.original, notes.LAST_TOKEN))
        return from_text(self.inputs, texts, pair, tokenizer, seed, answers_last)

    def read(self, path: Path) -> Tensors:
        return read_data(path, [self._own, self.inputs])


def static_interface(source: Source) -> Interface:
    if symbolic_sizes(source.inputs):
        raise CannotFix(
            f"{source.path} has symbolic sizes.",
            "Run `onnxsurgeon fix` first; `onnxsurgeon inspect` suggests its flags.",
        )
    return Interface(Surgery(source, Options()).run(until=find_roles))
