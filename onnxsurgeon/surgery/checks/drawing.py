"""Random samples that a finished model takes."""

from collections.abc import Callable

from onnxsurgeon.backends import messages
from onnxsurgeon.backends.child import BackendFailure
from onnxsurgeon.backends.runtimes import Tensors
from onnxsurgeon.model.data.samples import Spread, is_finite
from onnxsurgeon.model.graph.values import is_constant, operands, size
from onnxsurgeon.surgery.model import StaticModel

Samples = list[Tensors]


def fitting_samples(
    draw: Callable[[Spread], Samples], run: Callable[[Samples], Samples]
) -> tuple[Samples, Samples]:
    """Samples and their results, drawn again while one breaks a check of the circuit's or is not finite.

    Where no draw fits, the first that ran serves. Where none ran, the first failure is raised.
    """
    ran, failures = [], []
    for spread in Spread:
        try:
            results = run(samples := draw(spread))
        except BackendFailure as failure:
            if not messages.is_failed_check(failure.message):
                raise
            failures.append(failure)
            continue
        if all(map(is_finite, results)):
            return samples, results
        ran.append((samples, results))
    if not ran:
        raise failures[0]
    return ran[0]


def has_checks(model: StaticModel) -> bool:
    """A check indexes a table of one entry."""
    tables = (operands(node)[0] for node in model.graph if node.op_type == "Gather")
    return any(is_constant(table) and size(table) == 1 for table in tables)
