"""What ezkl's and tract's messages mean. docs/errors.md is made from this table."""

import re
from typing import NamedTuple


class Meaning(NamedTuple):
    """A backend's message, its usual cause, and what the user can do about it."""

    message: str  # a part of the backend's own text
    cause: str
    cure: str


FIX = "run `onnxsurgeon fix`"
TUNE = "run `onnxsurgeon tune` with `--data` like your real inputs"
SMALLER = "use a shorter `--seq`, `--last-token`, `--outputs` or `--embeddings-outside`"
VALID_DATA = "give an input that meets the `circuit` lines of `fix`'s summary (`--data`)"

BROKEN_CHECK = "the input breaks a check in the circuit, or an index is outside its axis"
INDEX_OUTSIDE = "self.dims[i] > indices[i]"  # what ezkl says of a failed check
OUTSIDE_ONE_ENTRY = "inclusive range [-1,0]"  # and onnxruntime

MEANINGS = (
    Meaning("Undetermined symbol", "a size is a symbol, and a circuit needs a number", f"{FIX} with the size flags"),
    Meaning("Can not broadcast", "two tensors that must agree have different sizes, often through a mask or annotation of the wrong length", f"{FIX} on the original export, with `--seq` and `--past`"),
    Meaning("Clashing resolution", "a size that the file declares, such as `past_sequence_length + 1`, is not the one that the graph needs", FIX),
    Meaning("InferenceConcat", "the parts of a Concat do not fit: a cache has the wrong shape, or a Reshape before it holds both 0 and -1, which the tract inside ezkl misreads", FIX),
    Meaning("Unimplemented", "tract lacks this operator", FIX),
    Meaning("Failed analyse", "tract cannot work out this node's shape or type, as sizes are symbolic or annotations contradict the graph", FIX),
    Meaning("Translating node", "tract does not take this form of the operator", FIX),
    Meaning("bit truncation", "a constant is beyond ezkl's integers, such as a mask fill of -3.4e38", FIX),
    Meaning("Unknown op", "ezkl lacks this operator", FIX),
    Meaning("unsupported op", "ezkl lacks this operator", FIX),
    Meaning("missing required params", "ezkl needs an attribute that ONNX leaves optional, such as a Conv's strides", FIX),
    Meaning("misformed params", "ezkl takes only some forms of this operator, such as padding with zeros", FIX),
    Meaning("invalid dimensions", "ezkl takes only some forms of this operator, such as Max with one number", FIX),
    Meaning("incorrect dtype or shape", "the data does not fit the model's inputs, or an input is a scalar, which ezkl cannot calibrate", "write the data with `onnxsurgeon inputs`, and calibrate with `onnxsurgeon tune`"),
    Meaning("too large to be represented", "a value outgrows the decomposition legs, often the reciprocal or the logarithm of a value that rounded to 0, such as a variance or an epsilon", f"{FIX}, then {TUNE}"),
    Meaning("lookup range", "an argument of Exp, Tanh or the like spans more than any table", "add `--enable clamp-every-lookup` to `fix`"),
    Meaning("out of range", "a value falls outside the calibrated lookup table", TUNE),
    Meaning(INDEX_OUTSIDE, BROKEN_CHECK, VALID_DATA),
    Meaning(OUTSIDE_ONE_ENTRY, BROKEN_CHECK, VALID_DATA),
    Meaning("[tensor] load error", "an interrupted or simultaneous run has left half a table in ezkl's cache", "delete `~/.ezkl/cache`"),
    Meaning("synthesis error", "a value does not fit the circuit's ranges, or an index is outside its table", TUNE),
    Meaning("NotEnoughRows", "the circuit needs a higher `logrows`", TUNE),
    Meaning("extended k is too large", "the circuit is beyond the largest `logrows`", SMALLER),
    Meaning("calibration failed", "no scale that was tried keeps all values within range", TUNE),
    Meaning("verify failed", "the witness does not satisfy the circuit, mostly as a value left its lookup table", TUNE),
    Meaning("out of memory", "the model is too large for this machine", SMALLER),
    Meaning("Failed to import model", "`ezkl.table` says this for any refusal; `gen_settings` gives the cause", "run `onnxsurgeon check`"),
)  # fmt: skip


def meaning_of(message: str) -> Meaning | None:
    """Return the first entry of the table that fits the message, if any."""
    return next((meaning for meaning in MEANINGS if meaning.message.lower() in message.lower()), None)


def explained(message: str) -> str:
    """Return the message with its cause in front, where the table knows that."""
    meaning = meaning_of(message)
    return f"{meaning.cause} ({message})" if meaning else message


def node_named_in(message: str) -> str | None:
    """Return the name of the node that one of tract's messages mentions, if any."""
    match = re.search(r'#\d+ "([^"]+)"', message)
    return match[1] if match else None


def is_failed_check(message: str) -> bool:
    """Tell whether onnxruntime stopped at one of the circuit's checks, each of which indexes a table of one entry."""
    return "Gather" in message and OUTSIDE_ONE_ENTRY in message
