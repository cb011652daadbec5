"""The floating-point backends. This module imports little, since every child process loads it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

Tensors = dict[str, npt.NDArray[Any]]
Run = Callable[[Tensors], Tensors]
Loader = Callable[[Path, Sequence[str]], Run]  # loads a file, to compute the named outputs


def onnxruntime_session(model: str | bytes, threads: int = 0) -> Any:
    """Open a model with onnxruntime's optimizer off, so that the results are those of the graph as it is written."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def load_onnxruntime(model: Path, outputs: Sequence[str], threads: int = 0) -> Run:
    """Return a function that runs the model in onnxruntime. Feeds that the model does not take are ignored."""
    session = onnxruntime_session(str(model), threads)
    names = [value.name for value in session.get_inputs()]
    return lambda feeds: dict(zip(outputs, session.run(list(outputs), {n: feeds[n] for n in names})))


def load_on_one_thread(model: Path, outputs: Sequence[str]) -> Run:
    """Load the model for one thread. Several add up a forest's votes in another order, and rounding then
    decides a tie.
    """
    return load_onnxruntime(model, outputs, threads=1)


def load_reference(model: Path, outputs: Sequence[str]) -> Run:
    """Load the model in ONNX's own evaluator, which is slow but knows the operators that are too new for
    onnxruntime.
    """
    import onnx.reference

    evaluator = onnx.reference.ReferenceEvaluator(onnx.load(model, format="protobuf"))
    return lambda feeds: dict(zip(outputs, map(np.asarray, evaluator.run(list(outputs), feeds))))


def load_tract(model: Path, outputs: Sequence[str]) -> Run:
    """Return a function that runs the model in tract. Its feeds must be in the order of the model's inputs."""
    import tract

    runnable = tract.onnx().load(str(model)).into_model().into_runnable()

    def run(feeds: Tensors) -> Tensors:
        values = runnable.run([np.array(x, order="C") for x in feeds.values()])
        return dict(zip(outputs, map(_from_tract, values)))

    return run


def run_onnxruntime(model: Path, samples: Sequence[Tensors], outputs: Sequence[str]) -> list[Tensors]:
    """Return onnxruntime's outputs for each sample."""
    return list(map(load_onnxruntime(model, outputs), samples))


def run_tract(model: Path, samples: Sequence[Tensors], outputs: Sequence[str]) -> list[Tensors]:
    """Return tract's outputs for each sample."""
    return list(map(load_tract(model, outputs), samples))


def _from_tract(tensor: Any) -> npt.NDArray[Any]:
    import tract

    try:
        return np.array(tensor.to_numpy())
    except tract.TractError:  # a cast to int64 gives tract's own dimension type, which numpy lacks
        return np.array(tensor.convert_to(tract.DatumType.I64).to_numpy())
