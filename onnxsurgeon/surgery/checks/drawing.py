"""Draws random samples that a fixed model accepts."""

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
    """Return samples and their results, trying each spread until none breaks a check or gives a result that
    is not finite.

    If no spread fits, return the first draw that ran. If none ran, raise the first failure.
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
    """Tell whether the model checks a condition inside the circuit, which `Builder.required` writes as a
    lookup in a table of one entry.
    """
    tables = (operands(node)[0] for node in model.graph if node.op_type == "Gather")
    return any(is_constant(table) and size(table) == 1 for table in tables)
