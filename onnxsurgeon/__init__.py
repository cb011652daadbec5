"""Turn an ONNX export into a static model that ezkl accepts, computes correctly and proves cheaply.

    result = onnxsurgeon.fix("model.onnx", "model.fixed.onnx", seq=64, past=64)

What this module and `onnxsurgeon.rulekit` export is public; everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onnxsurgeon.errors import BadInput, CannotFix, SurgeonError

if TYPE_CHECKING:
    from onnxsurgeon.commands.fix import Result, fix
    from onnxsurgeon.report import Report

__version__ = "0.1.0"
__all__ = ["BadInput", "CannotFix", "Report", "Result", "SurgeonError", "__version__", "fix"]

# Importing onnx takes a second, which --help and the backends' child processes should not pay.
_LAZY = {"fix": "commands.fix", "Result": "commands.fix", "Report": "report"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
