"""A model's inputs from a text."""

import contextlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxsurgeon.backends.child import require_extra
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.errors import BadInput, CannotFix, listed
from onnxsurgeon.model.analysis.roles import Input, Role
from onnxsurgeon.model.data.samples import cached_tokens, sample

PAD_TOKENS = ("[PAD]", "<pad>", "<|endoftext|>", "</s>")


class Tokenizer(NamedTuple):
    """A loaded tokenizer, and how it pads."""

    compiled: Any
    pad_id: int
    pads_left: bool


def from_text(
    inputs: Sequence[Input],
    texts: Sequence[str | tuple[str, ...]],
    tokenizer: Tokenizer,
    seed: int,
    answers_last: bool,
    truncate: bool = False,
) -> tuple[Tensors, list[str]]:
    """The inputs, and remarks on them. The text fills the new positions, and a cache is masked out.

    A model that answers for its last position alone needs the text to end there.
    """
    ids = token_input(inputs)
    batch, length = ids.shape
    if len(texts) not in (1, batch):
        raise BadInput(
            f"there are {len(texts)} texts for a batch of {batch}.", "Give one --text, or one for each row."
        )
    masks = [x for x in inputs if _is_mask_of(ids, x)]
    if not masks and any(x.role is Role.CACHE for x in inputs):
        raise CannotFix(
            "the model has a cache and no mask to hide it.", "Use its decoder without a cache, or --data."
        )
    pads_left = answers_last or tokenizer.pads_left
    encodings = [_encoded(tokenizer, text, length if truncate else None) for text in texts] * (
        batch // len(texts)
    )
    for encoding in encodings:
        _check_fits(encoding.ids, ids)

    def padded(rows: Sequence[Sequence[int]], fill: int, width: int = length) -> Any:
        sides = [(length - len(row), 0) if pads_left else (0, length - len(row)) for row in rows]
        return [
            np.pad(row, (width - length + left, right), constant_values=fill)
            for row, (left, right) in zip(rows, sides)
        ]

    feeds = sample(inputs, seed)
    random = []
    for x in inputs:
        if x is ids:
            values = padded([e.ids for e in encodings], tokenizer.pad_id)
        elif x in masks:
            values = padded([[x.shown] * len(e.ids) for e in encodings], 1 - x.shown, x.shape[1])
        elif x.role is Role.TOKEN_TYPES and x.shape == ids.shape:
            values = np.minimum(padded([e.type_ids for e in encodings], 0), (x.limit or 1) - 1)
        elif x.role is Role.POSITIONS and x.shape[-1:] == (length,):
            values = padded([range(len(e.ids)) for e in encodings][: math.prod(x.shape[:-1])], 0)
        elif x.role in (Role.CACHE, Role.UNUSED):
            values = np.zeros(x.shape)
        else:
            if x.role is not Role.MASK:
                random.append(x.name)
            continue
        feeds[x.name] = np.array(values, x.type.numpy()).reshape(x.shape)

    is_short = any(len(e.ids) < length for e in encodings)
    has_positions = any(x.role is Role.POSITIONS for x in inputs)
    remarks = [f"the text does not determine {listed(random)}, which are random"] if random else []
    if is_short and (not masks or (pads_left and not has_positions)):
        lacking = "position input" if masks else "mask"
        remarks.append(
            f"the model has no {lacking}, so the padding may change its result; fix it at the text's own length"
        )
    if (past := cached_tokens(inputs)) and not has_positions:
        remarks.append(
            f"the model has a cache and no position input, so the text may count as starting at position {past}, "
            "which can change its result; fix it with --past 0"
        )
    return feeds, remarks


def _encoded(tokenizer: Tokenizer, text: str | tuple[str, ...], most_tokens: int | None) -> Any:
    """A tokenizer's own truncation is never used, since it would hide a text that is too long."""
    import tokenizers

    truncation = most_tokens and tokenizers.Truncation(most_tokens)
    return tokenizer.compiled.encode(text, padding=None, truncation=truncation)


def token_input(inputs: Sequence[Input]) -> Input:
    """Return the input that takes token ids, or raise CannotFix if there is none."""
    for x in inputs:
        if x.role is Role.TOKENS and len(x.shape) == 2:
            return x
    raise CannotFix("the model takes no token ids, so it cannot take text.", "Give numbers with --data.")


def _is_mask_of(ids: Input, x: Input) -> bool:
    """A model with an encoder and a decoder has a mask for each."""
    other = any(side in x.name and side not in ids.name for side in ("encoder", "decoder"))
    return x.role is Role.MASK and not other and x.shape[:-1] == ids.shape[:1] and x.shape[1] >= ids.shape[1]


def load_tokenizer(name: str) -> Tokenizer:
    """Load a tokenizer from a file, from a folder, or by its name on the hub."""
    require_extra("tokenizers", "text")
    import tokenizers

    path = Path(name, "tokenizer.json") if Path(name).is_dir() else Path(name)
    is_local = path.exists() or path.suffix == ".json"
    try:
        stored = (
            tokenizers.Tokenizer.from_file(path) if is_local else tokenizers.Tokenizer.from_pretrained(name)
        )
        tokenizer = stored.compile()
    except Exception as error:  # the library raises nothing narrower
        cause = str(error).strip().partition("\n")[0]
        raise BadInput(
            f"cannot load the tokenizer {name}: {cause}", "Give a hub model's name, or its tokenizer.json."
        ) from error
    pad_ids = [stored.padding.pad_id] if stored.padding else map(tokenizer.token_to_id, PAD_TOKENS)
    side = str(stored.padding.direction) if stored.padding else _configured_side(path)
    pad_id = next((pad_id for pad_id in pad_ids if pad_id is not None), 0)
    return Tokenizer(tokenizer, pad_id, side.lower() == "left")


def _configured_side(tokenizer: Path) -> str:
    """transformers keeps the side in a file of its own."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return str(json.loads(tokenizer.with_name("tokenizer_config.json").read_bytes())["padding_side"])
    return "right"


def _check_fits(tokens: Sequence[int], ids: Input) -> None:
    if not tokens:
        raise BadInput("the text has no tokens.", "Give some.")
    if len(tokens) > ids.shape[1]:
        raise BadInput(
            f"the text has {len(tokens)} tokens, and the model takes {ids.shape[1]}.",
            f"Shorten it, cut the texts of --data with --truncate, or make the model with --seq {len(tokens)}.",
        )
    if ids.limit is not None and max(tokens) >= ids.limit:
        raise BadInput(
            f"the text has the token id {max(tokens)}, and the model's table has {ids.limit} entries.",
            "Use the model's own tokenizer.",
        )
