"""The example models of real architectures, with the options that fix each."""

from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent.parent / "examples" / "models"

_ENCODER: dict[str, Any] = {"seq": 4}
_DECODER: dict[str, Any] = {"seq": 4, "past": 4}
_MERGED: dict[str, Any] = {"seq": 1, "past": 4, "encoder_seq": 6, "pin": {"use_cache_branch": 1}}
_IMAGE: dict[str, Any] = {"shape": {"pixel_values": (1, 3, 16, 16)}}

OPTIONS = {
    **dict.fromkeys(["bert", "bert-2024-O3", "bert-O2", "bert-int8", "deberta", "roberta"], _ENCODER),
    **dict.fromkeys(
        ["distilbert-mlm", "distilbert-qa", "t5-encoder", "gpt2-dynamo", "llama-dynamo-opset23"], _ENCODER
    ),
    **dict.fromkeys(["bloom", "gpt2", "gpt2-2024", "gpt2-O2", "llama", "llama-2024", "opt"], _DECODER),
    **dict.fromkeys(["t5-decoder-merged", "whisper-decoder-merged"], _MERGED),
    **dict.fromkeys(["resnet", "vit"], _IMAGE),
}


def path_of(name: str) -> Path:
    return FOLDER / f"{name}.onnx"
