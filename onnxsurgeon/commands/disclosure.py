"""Works out what --reveal, --public and --commit ask of a model, and describes the result for the verifier's key."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from onnxsurgeon.compiler.quantize.disclosure import Disclosure, Selection
from onnxsurgeon.encoding import DROPPED_BITS, WHOLE_NUMBERS
from onnxsurgeon.errors import BadInput, listed, nearest, shape_text
from onnxsurgeon.model.data.columns import plain_name
from onnxsurgeon.model.data.labels import class_names
from onnxsurgeon.model.data.schema import InputSchema
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.graph.values import dtype, shape
from onnxsurgeon.options import Options
from onnxsurgeon.proving import ports
from onnxsurgeon.proving.formats import Port
from onnxsurgeon.reveals import LABEL, Relation, Reveal
from onnxsurgeon.surgery.last_token import predicts_next_token
from onnxsurgeon.surgery.model import StaticModel
from onnxsurgeon.surgery.passes import Surgery

COMPARISON = re.compile(r"(?P<left>.*?)\s*(?P<relation>[<>]=?)\s*(?P<number>[^<>]*)", re.DOTALL)
SPELLINGS = str.maketrans(
    {"\N{LESS-THAN OR EQUAL TO}": "<=", "\N{GREATER-THAN OR EQUAL TO}": ">=", "\N{MINUS SIGN}": "-"}
)


@dataclass(frozen=True)
class Wishes:
    """What the flags of `compile` ask a proof to show, as the user wrote it."""

    reveal: Sequence[str] = ()
    public: Sequence[str] = ()
    public_input: bool = False
    commit: bool = False
    public_weights: bool = False

    def __post_init__(self) -> None:
        if self.public and self.public_input:
            raise BadInput("--public and --public-input do not go together.", "Give only one of them.")

    @property
    def flags(self) -> list[str]:
        """The same as words of a command line."""
        texts = {"--reveal": self.reveal, "--public": self.public}
        switches = {"--public-input": self.public_input, "--commit": self.commit}
        switches["--public-weights"] = self.public_weights
        words = [word for flag, own in texts.items() for text in own for word in (flag, text)]
        return words + [flag for flag, is_on in switches.items() if is_on]

    def narrowed(self, surgery: Surgery) -> Options:
        """Return the options with which the model computes only what is revealed. A label means the next token."""
        if not (reveals := self.reveals(surgery)):
            return surgery.options
        model = surgery.model
        outputs = [name for name in model.output_names if any(x.output == name for x in reveals)]
        is_next_token = any(not x.relation and predicts_next_token(model, x.output) for x in reveals)
        options = replace(surgery.options, last_token=surgery.options.last_token or is_next_token)
        return options if outputs == model.output_names else replace(options, outputs=outputs)

    def reveals(self, surgery: Surgery) -> list[Reveal]:
        """Read each --reveal against the model's outputs."""
        outputs = model_outputs(surgery) if self.reveal else []
        texts = dict.fromkeys(text.strip() for text in self.reveal)
        found = [_label(outputs) if text.lower() == LABEL else _comparison(text, outputs) for text in texts]
        return list(dict.fromkeys(found))

    def needed_inputs(self, model: StaticModel) -> set[str]:
        """Return the inputs that a proof speaks of even if the model ignores them, with their flags of missing values.

        A table's record has all of its columns, so that it does not depend on which of them a tree happens to read.
        """
        named, takes_all = set(map(plain_name, self.public)), self.commit and model.label_map is not None
        inputs = (x for x in model.original_inputs if math.prod(x.shape))
        names = {x.name for x in inputs if takes_all or plain_name(x.name) in named}
        flags = (model.label_map or LabelMap()).missing
        return names | {flag for name, flag in flags.items() if name in names}

    def disclosure(self, surgery: Surgery, schema: InputSchema) -> Disclosure:
        """Read all of the flags against the model and its data's columns."""
        if self.commit and schema.lookups:
            raise BadInput(
                "--commit cannot tie a proof to tokens whose embeddings are outside the circuit.",
                "Leave out --embeddings-outside.",
            )
        public = list({x.name: x for x in (selection(name, schema) for name in self.public)}.values())
        committed = schema.taken if self.commit else []
        disclosure = Disclosure(
            self.reveals(surgery), self.public_input, public, committed, self.public_weights
        )
        for x in disclosure.as_given.values():
            if x.may_be_missing and x.type.numpy().name not in DROPPED_BITS:
                message = f"a proof cannot say which values of {x.name} are missing, since it is {x.type.name.lower()}."
                raise BadInput(message, "Export the model with float32 there.")
        return disclosure


def model_outputs(surgery: Surgery) -> list[Port]:
    """Describe the model's outputs, with their classes and strings, but with no encoding yet."""
    found = [
        ports.port(name, dtype(y).numpy(), shape(y), WHOLE_NUMBERS)
        for name, y in surgery.model.outputs.items()
    ]
    label_map = surgery.model.label_map or LabelMap()
    classes = dict.fromkeys((y.name for y in ports.scored(found)), class_names(surgery.source.path))
    classes |= label_map.classes
    return [ports.described(y, classes.get(y.name, []), label_map.strings.get(y.name, [])) for y in found]


def revealed_port(reveal: Reveal, source: Port) -> Port:
    """Describe what is revealed of one of the model's outputs."""
    shown = reveal.of(np.zeros(source.shape, source.type))
    port = ports.port(reveal.name, shown.dtype, shown.shape, WHOLE_NUMBERS)
    is_winner = source.type.startswith("float")
    return (
        port if reveal.relation else ports.described(port, [], source.labels if is_winner else source.names)
    )


def hides_input(disclosure: Disclosure, schema: InputSchema) -> bool:
    """Tell whether any element of the input stays secret."""
    is_shown = {x.name: np.zeros(math.prod(x.shape), bool) for x in schema.taken}
    for shown in disclosure.public:
        x = shown.input
        is_shown[x.name][shown.of(np.arange(math.prod(x.shape)).reshape(x.shape))] = True
    return not disclosure.public_input and not all(map(np.all, is_shown.values()))


def _label(outputs: list[Port]) -> Reveal:
    """An output that is a label already counts first, then one of scores, and then the only output that could do."""
    whole = [y for y in outputs if not y.type.startswith("float")]
    rows = [y for y in outputs if y not in whole and y.shape[-1:] > [1]]
    named = [y for y in whole if LABEL in y.name.lower()]
    found = named or ports.scored(outputs) or whole or rows
    if not found:
        raise BadInput(
            f"--reveal label needs classes to choose from, and the model gives {_described(outputs)}.",
            f'Reveal a comparison instead, such as --reveal "{outputs[0].name} > 0.5".',
        )
    if len(found) > 1:
        raise BadInput(f"--reveal label could mean any of {_described(found)}.", "Choose one with --outputs.")
    return Reveal(LABEL, found[0].name)


def _comparison(text: str, outputs: list[Port]) -> Reveal:
    parts = COMPARISON.fullmatch(text.translate(SPELLINGS))
    try:
        number = float(parts["number"]) if parts else math.nan
    except ValueError:
        number = math.nan
    if parts is None or not math.isfinite(number) or parts["left"].endswith("="):
        y = next((y for y in outputs if y.type.startswith("float")), outputs[0])
        left = f"{y.name}[{y.labels[0] if y.labels else 0}]" if y.shape[-1:] > [1] else y.name
        advice = (
            f'Write --reveal label, or a comparison with <, <=, > or >=, such as --reveal "{left} < 0.25".'
        )
        raise BadInput(f"--reveal cannot read {text}.", advice)
    y, index = _compared(parts["left"], outputs)
    if y.names:
        raise BadInput(f"--reveal cannot compare {y.name}, which holds strings.", "Write --reveal label.")
    if y.type.startswith("float"):
        if abs(number) >= float(np.finfo(y.type).max):
            raise BadInput(
                f"--reveal compares with {number:g}, and {y.name} is {y.type}.", "Give a smaller number."
            )
        number = float(np.array(number, y.type))
    return Reveal(text, y.name, cast(Relation, parts["relation"]), index, number)


def _compared(left: str, outputs: list[Port]) -> tuple[Port, int | None]:
    """Find the output and the class that the left side of a comparison names."""
    for y in outputs:
        if left == y.name:
            if len(y.shape) > 1 and y.shape[-1] > 1:
                example = y.labels[0] if y.labels else 0
                advice = f"Name a class or an index, as in {y.name}[{example}]."
                raise BadInput(
                    f"--reveal compares one number, and {y.name} is {shape_text(y.shape)}.", advice
                )
            return y, None
        if (inner := re.fullmatch(rf"{re.escape(y.name)}\s*\[(.*)]", left, re.DOTALL)) and y.shape:
            return y, _class_index(inner[1], y)
    name = left.partition("[")[0].strip()
    raise BadInput(
        f"--reveal names {name}, and the model has no such output.", nearest(name, (y.name for y in outputs))
    )


def _class_index(text: str, y: Port) -> int:
    """A class's name goes before an index. Where the two would pick different classes, neither is taken."""
    name = text if text in y.labels else text.strip().strip("'\"")
    index = int(name) if re.fullmatch(r"[0-9]{1,9}", name) and int(name) < y.shape[-1] else None
    if name in y.labels and index is not None and y.labels[index] != name and name == text.strip():
        raise BadInput(
            f"in --reveal, {y.name}[{name}] could be the class {name}, or the class {y.labels[index]} at that index.",
            f"Put the name of the class in quotes, as in {y.name}['{name}'].",
        )
    if name in y.labels:
        return y.labels.index(name)
    if index is None:
        advice = nearest(name, y.labels) if y.labels else f"Give an index from 0 to {y.shape[-1] - 1}."
        raise BadInput(f"--reveal names {name}, and {y.name} has no such class.", advice)
    return index


def selection(name: str, schema: InputSchema) -> Selection:
    """Find an input, a column by its name, or INPUT[INDEX]. Case and punctuation count only to tell two apart."""
    known: dict[str, Selection] = {}
    for x in schema.taken:
        count = len(x.columns) or (x.shape[-1] if x.shape else 1)
        for at, column in enumerate(x.columns):
            known[column] = Selection(column, x, at, count) if count > 1 else Selection(column, x)
        if (indexed := re.fullmatch(rf"{re.escape(x.name)}\[([0-9]{{1,9}})]", name)) and int(
            indexed[1]
        ) < count:
            known[name] = Selection(name, x, int(indexed[1]), count)
    known |= {x.name: Selection(x.name, x) for x in schema.taken}
    alike = {own[1:]: own for other, own in known.items() if plain_name(other) == plain_name(name)}
    if (found := known.get(name) or (len(alike) == 1 and next(iter(alike.values())))) is False:
        if "," in name:
            raise BadInput(
                f"--public names {name}, and the model has no such column.", "Give --public once for each."
            )
        if name in (x.name for x in schema.known):
            raise BadInput(f"--public names {name}, which is pinned or empty.", "Leave it out.")
        raise BadInput(
            f"--public names {name}, and the model has no such input or column.", nearest(name, known)
        )
    assert isinstance(found, Selection)
    if found.input.name not in schema.order or any(x.ids.name == found.input.name for x in schema.lookups):
        advice = "Leave out --embeddings-outside, or this --public."
        raise BadInput(f"--public names {name}, whose values do not enter the circuit.", advice)
    return found


def _described(outputs: list[Port]) -> str:
    return listed(f"{y.name} ({shape_text(y.shape)})" for y in outputs)
