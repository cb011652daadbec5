"""How a circuit takes its user's data: the original's inputs, the tables of embeddings outside, and pinned values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from onnx_ir import DataType

from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.batches import ALL, Samples, Wanted
from onnxsurgeon.model.data.columns import Columns
from onnxsurgeon.model.data.datasets import Data, read_samples, read_texts, unknown_categories
from onnxsurgeon.model.data.embeddings import Lookup, look_up
from onnxsurgeon.model.data.images import is_images, names_of_sample
from onnxsurgeon.model.data.preprocessors import Preparation, is_stated
from onnxsurgeon.model.data.spreadsheets import is_table
from onnxsurgeon.model.data.stacks import Stack
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.graph.values import Array, Shape


@dataclass(frozen=True)
class StoredLookup:
    """A `Lookup` as a circuit's folder stores it, with its table read in."""

    input: str
    shape: Shape
    ids: Input
    offset: int
    table: Array


class StoredInputSchema(msgspec.Struct, frozen=True, omit_defaults=True, rename={"label_map": "legend"}):
    """An `InputSchema` as a circuit's folder stores it."""

    taken: list[Input]
    known: list[Input]
    order: list[str]
    lookups: list[StoredLookup]
    pinned: dict[str, Array]
    last_token: list[str]
    label_map: LabelMap
    images: Preparation | None = None


@dataclass(frozen=True)
class InputSchema:
    """Turns a user's data into a circuit's inputs, and into the original model's."""

    taken: list[Input]  # what the data must hold
    known: list[Input]  # what it may hold: the original's inputs, with those that were dropped or pinned
    order: list[str]  # the circuit's own inputs
    lookups: Sequence[Lookup]
    pinned: Tensors
    last_token: list[str]  # the outputs that hold the last position only
    label_map: LabelMap
    images: Preparation | None = None  # how those were prepared on which the circuit was calibrated

    @classmethod
    def of(cls, stored: StoredInputSchema) -> "InputSchema":
        """Restore a schema from its stored form."""
        lookups = [Lookup(x.input, x.shape, x.ids, x.offset, x.table.view) for x in stored.lookups]
        return cls(
            stored.taken,
            stored.known,
            stored.order,
            lookups,
            stored.pinned,
            stored.last_token,
            stored.label_map,
            stored.images,
        )

    def stored(self) -> StoredInputSchema:
        """Return the form in which a circuit's folder stores the schema."""
        lookups = [StoredLookup(x.input, x.shape, x.ids, x.offset, x.table()) for x in self.lookups]
        return StoredInputSchema(
            self.taken,
            self.known,
            self.order,
            lookups,
            self.pinned,
            self.last_token,
            self.label_map,
            self.images,
        )

    def read(
        self, data: Data, tokenizer: str | None, lenient: bool = False, wanted: Wanted = ALL
    ) -> tuple[Samples, list[str]]:
        """Read the samples, and return them with remarks for the user.

        With `lenient`, an id or a mask that is out of range is left for the circuit to refuse.
        """
        data = Dataset.of(data)
        if tokenizer:
            return read_texts(data, self.taken, tokenizer, bool(self.last_token), wanted)
        looked_up = {x.ids.name for x in self.lookups}
        interfaces = [
            [x.as_numbers() if lenient and x.name not in looked_up else x for x in inputs]
            for inputs in (self.taken, self.known)
        ]
        images = self._preparation(data) if is_images(data) else None
        try:
            samples = read_samples(data, interfaces, False, self.label_map.missing, wanted, images)
        except BadInput as error:
            if is_table(data) and any(x.role is Role.TOKENS for x in self.taken):
                error.advice += " If the table holds texts, give --tokenizer."
            raise
        ignored = [
            name
            for name, pin in self.pinned.items()
            if any(not np.array_equal(x.get(name, pin), pin) for x in samples.present.values())
        ]
        samples.present = self._with_the_same_names(samples.present)
        return samples, [
            *(
                f"{name} is pinned in the circuit, so its other values in the data do not count"
                for name in ignored
            ),
            *unknown_categories(samples.stacked.arrays, self.taken),
            *samples.remarks,
            *(names_of_sample(data, len(samples), wanted.only) if images else []),
        ]

    def _with_the_same_names(self, samples: Mapping[int, Tensors]) -> Mapping[int, Tensors]:
        """One record may hold ids and the next their embedding rows, or an input that the circuit does not take."""
        if isinstance(samples, Stack) or len({frozenset(x) for x in samples.values()}) < 2:
            return samples
        with_rows = {at: look_up(self.lookups, x) for at, x in samples.items()}
        shared = set.intersection(*map(set, with_rows.values()))
        return {at: {name: x[name] for name in x if name in shared} for at, x in with_rows.items()}

    def remembering(self, data: Dataset) -> "InputSchema":
        """Return a schema that knows how this data's images are prepared, or the names of its columns.

        Later images are then prepared alike, and a later table may have its columns in another order.
        """
        if is_images(data):
            return replace(self, images=Preparation.of(data))
        names = Columns(data, self.taken).names if is_table(data) else {}
        return replace(self, taken=[replace(x, columns=names.get(x.name, ())) for x in self.taken])

    def _preparation(self, data: Dataset) -> Preparation:
        if self.images is None and not is_stated(data):
            raise BadInput(
                "nothing says how images are prepared for this circuit.",
                "Give --preprocessor, or --image-mean and --image-std. For pixels from 0 to 1, give --image-mean 0.",
            )
        return Preparation.of(data, self.images)

    def inputs_among(self, names: Collection[str]) -> list[Input]:
        """Describe the inputs of a model whose inputs have these names.

        A fixed model may take embedding rows in place of ids.
        """
        rows = [
            Input(x.input, DataType.FLOAT, x.shape, Role.NUMBERS) for x in self.lookups if x.input in names
        ]
        replaced = {x.ids.name for x in self.lookups if x.input in names}.difference(names)
        return [x for x in self.taken if x.name not in replaced] + rows

    def for_original(self, sample: Tensors, others: Tensors) -> Tensors:
        """Turn a sample, or a stack's arrays, into the original's inputs. `others` holds a value for each of those, to fill any gaps."""
        found = others | look_up(self.lookups, sample) | self.pinned
        return {name: found[name].astype(like.dtype, copy=False) for name, like in others.items()}

    def feeds(self, sample: Tensors) -> Tensors:
        """Turn a sample, or a stack's arrays, into the circuit's own inputs, in their order."""
        found = self.label_map.flagged(look_up(self.lookups, sample))
        return {name: found[name] for name in self.order}
