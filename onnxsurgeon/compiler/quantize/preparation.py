"""Takes a model to the static graph of primitives that is calibrated and lowered."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from onnx_ir import Value

from onnxsurgeon.compiler.quantize.column_functions import Tabulated, set_aside
from onnxsurgeon.compiler.quantize.primitives import spell_in_primitives
from onnxsurgeon.errors import CannotFix, listed
from onnxsurgeon.model.files.load import Source
from onnxsurgeon.options import Options
from onnxsurgeon.surgery.caches import cache_outputs
from onnxsurgeon.surgery.catalogue import all_rules
from onnxsurgeon.surgery.engine.rule import Purpose
from onnxsurgeon.surgery.passes import Surgery, fold

# The rules for cost and accuracy work round the single scale of ezkl's own arithmetic, so only this one is applied.
STILL_USEFUL = ("select-early",)
# This rule is for tract, and makes a forest add its votes in onnxruntime's order.
ALSO_USEFUL = ("add-votes-in-turn",)


@dataclass(frozen=True)
class Prepared:
    """A static model in primitives, and what was done to it beyond the passes of `fix`."""

    surgery: Surgery
    column_functions: dict[Value, Tabulated]  # By their results.
    hidden_caches: list[str]  # The outputs that were left out because they would give the input away.


def prepare(
    source: Source, options: Options, narrowed: Callable[[Surgery], Options] | None = None
) -> Prepared:
    """Run the passes of `fix` that a circuit needs, without a decoder's cache and around the column functions.

    `narrowed` sees the model once its shapes are known, and may ask for fewer outputs.
    """
    optional = (rule.name for rule in all_rules() if rule.purpose not in (Purpose.NEEDED, Purpose.TIDY))
    needless = [name for name in optional if name not in (*STILL_USEFUL, *options.enable)]
    options = replace(options, skip=[*options.skip, *needless], enable=[*options.enable, *ALSO_USEFUL])
    surgery = Surgery(source, options, to_compile=True).run(until=fold)
    if narrowed and (fewer := narrowed(surgery)) != options:
        surgery = Surgery(source, options := fewer, to_compile=True).run(until=fold)
    if caches := [] if options.outputs else cache_outputs(surgery.model):
        shown = [name for name in surgery.model.output_names if name not in caches]
        if not shown:
            raise CannotFix(
                f"the model's only outputs are a cache ({listed(caches, 3)}), which would give its input away.",
                "If a proof should show them all the same, name them with --outputs.",
            )
        surgery = Surgery(source, replace(options, outputs=shown), to_compile=True).run(until=fold)
    with set_aside(surgery.model, surgery.rewriter.pool) as tables:
        surgery.run()
        spell_in_primitives(surgery.model.graph, surgery.rewriter.pool)
    return Prepared(surgery, tables, caches)
