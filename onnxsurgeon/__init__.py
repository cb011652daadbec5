"""Turn an ONNX export into a static model that ezkl accepts, computes correctly and proves cheaply.

    result = onnxsurgeon.fix("model.onnx", "model.fixed.onnx", seq=64, past=64)

Or compile it to exact integer circuits, and prove those.

    circuit = onnxsurgeon.compile("model.onnx", "circuit", data=samples)
    key = circuit.setup()
    outputs = onnxsurgeon.verify(circuit.prove(sample), key)

What this module and `onnxsurgeon.rulekit` export is public; everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxsurgeon.dataset import Dataset
from onnxsurgeon.errors import BadInput, CannotFix, Rejected, SurgeonError

if TYPE_CHECKING:
    from onnxsurgeon.commands.audit import audit
    from onnxsurgeon.commands.check import check
    from onnxsurgeon.commands.circuit import Circuit, load
    from onnxsurgeon.commands.commit import commit
    from onnxsurgeon.commands.compile import compile
    from onnxsurgeon.commands.ezkl.tune import tune
    from onnxsurgeon.commands.fix import Result, fix
    from onnxsurgeon.commands.inspect import inspect
    from onnxsurgeon.proving.verdicts import verify_all
    from onnxsurgeon.proving.verifier import verify
    from onnxsurgeon.report import Report

__version__ = "0.3.0"
__all__ = [
    "BadInput",
    "CannotFix",
    "Circuit",
    "Dataset",
    "Rejected",
    "Report",
    "Result",
    "SurgeonError",
    "__version__",
    "audit",
    "check",
    "commit",
    "compile",
    "fix",
    "inspect",
    "load",
    "tune",
    "verify",
    "verify_all",
]

# Importing onnx takes a second, which --help, a verifier and the backends' child processes should not pay.
_LAZY = {
    **{name: f"commands.{name}" for name in ("audit", "check", "commit", "compile", "fix", "inspect")},
    "tune": "commands.ezkl.tune",
    "Circuit": "commands.circuit",
    "Report": "report",
    "Result": "commands.fix",
    "load": "commands.circuit",
    "verify": "proving.verifier",
    "verify_all": "proving.verdicts",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
