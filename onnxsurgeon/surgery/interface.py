"""Describes and reads the inputs of a fixed model in the form in which its user gives them."""

from collections.abc import Sequence
from pathlib import Path

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import CannotFix
from onnxsurgeon.model.analysis.roles import Input, describe_input
from onnxsurgeon.model.data import embeddings
from onnxsurgeon.model.data.datasets import Data, read_one, read_samples, read_texts
from onnxsurgeon.model.data.samples import Padding, Spread, sample
from onnxsurgeon.model.data.text import from_text, load_tokenizer, token_input
from onnxsurgeon.model.files import notes
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.load import Source
from onnxsurgeon.options import Options
from onnxsurgeon.surgery.passes import Surgery, find_roles
from onnxsurgeon.surgery.sizes.bind import symbolic_sizes


class Interface:
    """Translates between the user's data and a fixed model's inputs.

    They differ where the embeddings are outside (the user gives ids, and the model takes rows), and where a
    missing value is marked by a flag.
    """

    def __init__(self, surgery: Surgery) -> None:
        self.surgery = surgery
        self.model = surgery.model
        source = surgery.source
        outside = notes.read(source.model, notes.EMBEDDINGS_OUTSIDE)
        self._lookups = embeddings.load_tables(source.path) if outside else []
        self._label_map, described = (
            source.label_map or LabelMap(),
            {x.name: x for x in self.model.original_inputs},
        )
        self._own = [described.get(name) or describe_input(x) for name, x in surgery.solution.inputs.items()]
        self._answers_last = bool(notes.read(source.model, notes.LAST_TOKEN))
        ids = {lookup.input: lookup.ids for lookup in self._lookups}
        self.inputs: list[Input] = list(
            {(x := ids.get(own.name, own)).name: x for own in described.values()}.values()
        )

    @property
    def has_embeddings_outside(self) -> bool:
        """Whether the model takes embedding rows in place of ids."""
        return bool(self._lookups)

    def feeds(self, given: Tensors) -> Tensors:
        """Turn the user's values into the model's inputs, in the model's order."""
        known = self._label_map.flagged({**embeddings.look_up(self._lookups, given), **self.model.pinned})
        return {x.name: known[x.name] for x in self._own}

    def generate(self, seed: int, padded: bool = False, spread: Spread = Spread.USUAL) -> Tensors:
        """Draw a random sample that is valid for the model's task."""
        return sample(self.inputs, seed, Padding.RIGHT if padded else Padding.NONE, spread)

    def from_text(
        self, texts: Sequence[str], pair: str | None, tokenizer: str, seed: int
    ) -> tuple[Tensors, list[str]]:
        """Tokenize texts into one sample, and return it with any remarks for the user."""
        token_input(self.inputs)  # before a tokenizer is downloaded in vain
        rows = [text if pair is None else (text, pair) for text in texts]
        return from_text(self.inputs, rows, load_tokenizer(tokenizer), seed, self._answers_last)

    def read(self, path: Path) -> Tensors:
        """Read a file that holds one sample."""
        return read_one(path, self._interfaces)

    def read_all(self, data: Data, tokenizer: str | None) -> Sequence[Tensors]:
        """Read all samples in the data, which are texts if a tokenizer is named."""
        if tokenizer:
            return read_texts(data, self.inputs, tokenizer, self._answers_last)[0]
        return read_samples(data, self._interfaces, takes_indices=not self.surgery.source.has_strings_or_maps)

    @property
    def _interfaces(self) -> list[list[Input]]:
        """The lists of inputs that the data may follow. Error messages refer to the first."""
        return [self.inputs, self._own] if self._label_map.missing else [self._own, self.inputs]


def static_interface(source: Source) -> Interface:
    """Return the interface of a fixed model, and refuse a model that has not been fixed."""
    if symbolic_sizes(source.inputs) or source.has_strings_or_maps:
        raise CannotFix(
            f"{source.path} has {'strings or maps' if source.has_strings_or_maps else 'symbolic sizes'}.",
            "Run `onnxsurgeon fix` first; `onnxsurgeon inspect` suggests its flags.",
        )
    return Interface(Surgery(source, Options()).run(until=find_roles))
