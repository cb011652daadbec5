"""What a fixed model says of itself in its metadata, for the commands that read it later."""

from collections.abc import Iterable

import onnx

INEXACT_RULES = "onnxsurgeon.inexact_rules"
LAST_TOKEN = "onnxsurgeon.last_token"
EMBEDDINGS_OUTSIDE = "onnxsurgeon.embeddings_outside"


def read(model: onnx.ModelProto, key: str) -> list[str]:
    return [name for entry in model.metadata_props if entry.key == key for name in entry.value.split("\n")]


def add(model: onnx.ModelProto, key: str, names: Iterable[str]) -> None:
    """Notes from an earlier fix stay."""
    if text := "\n".join(sorted({*read(model, key), *names})):
        onnx.helper.set_model_props(
            model, {**{entry.key: entry.value for entry in model.metadata_props}, key: text}
        )
