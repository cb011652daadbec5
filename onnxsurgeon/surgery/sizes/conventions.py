"""What exporters mean by the names that they give to sizes."""

import re
from collections.abc import Collection

BATCH, SEQ, PAST, ENCODER_SEQ = "--batch", "--seq", "--past", "--encoder-seq"
TOTAL = "--past + --seq"

_LENGTH = r"(seq|sequence)(_?(len|length|size|dim))?"
_NAMES = {
    BATCH: r"(\w+_)?batch(_?(size|dim|axis))?|bs|bsz",
    TOTAL: rf"(total|all)_({_LENGTH}|len|length)|past_(\w+_)?plus_\w+|mask_(len|length)",
    ENCODER_SEQ: rf"(past_)?(encoder|enc|source|src)_({_LENGTH}|len|length)(_out)?",
    PAST: rf"(past|cache)((_decoder|_kv|_key_values)?_({_LENGTH}|len|length))?",
    SEQ: rf"((decoder|dec|target|tgt|input|text|max)_)?({_LENGTH}|length|(num_|n_)?tokens)",
}
_GENERATED = r"unk_+\d+|dynamicdimension_\d+|\w*_dim_?\d+|\w*dynamic_axes_\d+|[su]\d+|n|b"


def flag_for(symbol: str, axes: Collection[int]) -> str | None:
    """The flag that binds a symbol which inputs have on these axes."""
    name = re.sub(r"[ .-]+", "_", symbol.strip().lower())
    if 0 in axes and re.fullmatch(_GENERATED, name):
        return BATCH
    return next((flag for flag, pattern in _NAMES.items() if re.fullmatch(pattern, name)), None)


def is_past_plus_one(text: str) -> bool:
    """Exporters of 2024 traced one new token, and wrote the 1 where they meant the new length."""
    match = re.fullmatch(r"\s*([\w-]+)\s*\+\s*1\s*", text)
    return match is not None and flag_for(match[1], ()) == PAST
