"""What a fixed model says of itself in its metadata, for the commands that read it later."""

from collections.abc import Iterable

import onnx

INEXACT_RULES = "onnxsurgeon.inexact_rules"
LAST_TOKEN = "onnxsurgeon.last_token"
EMBEDDINGS_OUTSIDE = "onnxsurgeon.embeddings_outside"
LABEL_MAP = "onnxsurgeon.legend"  # released files hold it under this name


def read(model: onnx.ModelProto, key: str) -> list[str]:
    """Return the names that are listed under a key."""
    return [name for entry in model.metadata_props if entry.key == key for name in entry.value.split("\n")]


def add(model: onnx.ModelProto, key: str, names: Iterable[str]) -> None:
    """List more names under a key. Those that an earlier run of `fix` listed stay."""
    if text := "\n".join(sorted({*read(model, key), *names})):
        write(model, key, text)


def write(model: onnx.ModelProto, key: str, text: str) -> None:
    """Set one entry of the model's metadata, and keep the others."""
    entries = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, entries | {key: text})
