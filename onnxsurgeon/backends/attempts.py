"""Runs several samples in one child process, but each on its own, so that one which fails does not hide the others."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from onnxsurgeon.backends import prover
from onnxsurgeon.backends.runtimes import Loader, Tensors

T = TypeVar("T")
Attempt = Tensors | str  # the outputs, or the backend's message


def attempts(load: Loader, model: Path, samples: Sequence[Tensors], outputs: Sequence[str]) -> list[Attempt]:
    """Run the model in a floating-point backend, and return each sample's outputs or error message."""
    run = load(model, outputs)
    return [_attempt(run, feeds) for feeds in samples]


def witness_attempts(
    model: Path, samples: Sequence[Tensors], arguments: Mapping[str, Any], lay_out: bool
) -> list[prover.Witness | str]:
    """Have ezkl compute each sample's witness, and return that or its error message.

    Laying the circuit out takes as long as a witness, which needs only the arguments from the settings. So
    unless `lay_out` is true, the settings are made for a tiny stand-in model.
    """
    settings = model.with_suffix(".settings")

    def witness(feeds: Tensors) -> prover.Witness:
        if not settings.exists():
            prover.make_settings(model if lay_out else _stand_in(model.parent), settings, arguments)
        return prover.witnesses(model, settings, [feeds])[0]

    settings.unlink(missing_ok=True)
    return [_attempt(witness, feeds) for feeds in samples]


def parse_and_witness(
    model: Path, samples: Sequence[Tensors], arguments: Mapping[str, Any], lay_out: bool
) -> list[prover.Witness | str]:
    """Check that ezkl parses the model, and then do as `witness_attempts` does."""
    prover.parse(model)
    return witness_attempts(model, samples, arguments, lay_out)


def _stand_in(folder: Path) -> Path:
    import onnx

    text = '<ir_version: 8, opset_import: ["" : 18]> g (float[1] x) => (float[1] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), path := folder / "stand-in.onnx")
    return path


def _attempt(run: Callable[[Tensors], T], feeds: Tensors) -> T | str:
    try:
        return run(feeds)
    except (MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a Rust panic is no Exception
        return str(error) or type(error).__name__
