"""Builds the report of what `fix` did to a model."""

import importlib.metadata
import platform
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import starmap
from pathlib import Path

from onnx_ir import Value

import onnxsurgeon
from onnxsurgeon.backends.child import is_installed
from onnxsurgeon.errors import listed
from onnxsurgeon.model.analysis.unreached import unreached
from onnxsurgeon.model.files.label_map import LabelMap
from onnxsurgeon.model.files.load import Source
from onnxsurgeon.model.files.save import SplitModel, sha256
from onnxsurgeon.model.graph.values import dtype, shape, size
from onnxsurgeon.report import Check, File, Report, Rows, RuleUse, Tensor
from onnxsurgeon.surgery.embeddings_outside import NOT_PROVED
from onnxsurgeon.surgery.engine.rule import EZKL
from onnxsurgeon.surgery.model import StaticModel
from onnxsurgeon.surgery.passes import Surgery
from onnxsurgeon.surgery.refusals import BINDING_RULE
from onnxsurgeon.surgery.target import cost, profile
from onnxsurgeon.surgery.target.products import is_unbound

LIBRARIES = ("ezkl", "numpy", "onnx", "onnx_ir", "onnxruntime", "tract")
UNBOUND = (
    f"without the rule {BINDING_RULE}, ezkl's default settings let a prover forge this model's results. "
    "Make its settings with `onnxsurgeon tune` or --disable-freivalds"
)


def account(
    surgery: Surgery, checks: list[Check], caveat: str | None, original: File, result: File
) -> Report:
    """Gather the sizes, changes, rules, checks and warnings of a finished surgery into a report."""
    model = surgery.model
    binding = surgery.solution.binding
    rows = None
    warnings = [*binding.warnings, *unreached(surgery.source), *model.warnings]
    warnings += [
        f"the rule {name} was skipped, so the circuit may be larger: it {failure}"
        for name, failure in surgery.rewriter.skipped.items()
    ]
    if model.lookups:
        warnings.append(NOT_PROVED)
    if caveat:
        warnings.append(caveat)
    if surgery.options.target == EZKL:
        rows = Rows(surgery.rows_before_cost_rules, cost.total_rows(model.graph), cost.logrows(model.graph))
        if rows.logrows > profile.PROVABLE_LOGROWS:
            warnings.append(_beyond_one_machine(model, rows.logrows))
        if any(map(is_unbound, model.graph)):
            warnings.append(UNBOUND)
    uses = Counter(rule for rule, _ in model.firings)
    return Report(
        original=original,
        result=result,
        target=surgery.options.target,
        options=asdict(surgery.options),
        sizes=[*binding.symbols.values(), *binding.notes.values()],
        inputs=list(starmap(_tensor, model.inputs.items())),
        outputs=list(starmap(_tensor, model.outputs.items())),
        changes=[*interface_changes(surgery), *_encoded(surgery)],
        rules=[
            RuleUse(rule.name, count, rule.safety, rule.assumes, rule.bound, rule.checks)
            for rule, count in uses.items()
        ],
        rows=rows,
        checks=checks,
        warnings=warnings,
        versions=versions("onnxsim") if surgery.options.simplify else versions(),
    )


def describe_files(
    source: Source, model: SplitModel, draft: Path, output: Path, digests: bool
) -> tuple[File, File]:
    """Describe the original and the result.

    Without `digests` the hashes are left empty, which saves reading both again.
    """

    def describe(path: Path, shown: Path, nodes: int, companions: set[Path]) -> File:
        hashes = {file: sha256(file) if digests else "" for file in [path, *sorted(companions)]}
        total = sum(file.stat().st_size for file in hashes)
        return File(
            str(shown), hashes.pop(path), total, nodes, {file.name: digest for file, digest in hashes.items()}
        )

    return (
        describe(source.path, source.path, source.node_count, source.data_files),
        describe(draft, output, len(model.proto.graph.node), set(draft.parent.iterdir()) - {draft}),
    )


def _tensor(name: str, value: Value) -> Tensor:
    return Tensor(name, dtype(value).name.lower(), list(shape(value)))


def versions(*others: str) -> dict[str, str]:
    """Return the versions of everything that the result depends on, and of the other libraries named."""
    libraries = {
        name: importlib.metadata.version(name) for name in (*LIBRARIES, *others) if is_installed(name)
    }
    return {"onnxsurgeon": onnxsurgeon.__version__, "python": platform.python_version(), **libraries}


def _beyond_one_machine(model: StaticModel, logrows: int) -> str:
    return (
        f"this circuit is beyond what one machine can prove: logrows {logrows} takes about "
        f"{profile.proving_bytes(logrows) / 1e9:,.0f} GB. "
        "`onnxsurgeon compile` cuts it into parts that fit. "
        f"What would help most: {', '.join(profile.cheaper_flags(model.graph, model.output_names))}"
    )


def interface_changes(surgery: Surgery) -> list[str]:
    """List in words the repairs to the file, and how the result's inputs and outputs differ from the original's."""
    return [*surgery.source.repairs, *_reshaped(surgery), *_dropped(surgery)]


def _reshaped(surgery: Surgery) -> Iterator[str]:
    if surgery.resize and surgery.resize.rewritten:
        yield f"resized by rewriting the constants of {listed(surgery.resize.rewritten, 3)}"
    for name in surgery.model.last_token_outputs:
        yield f"{name} holds the last position only"
    for x in surgery.model.lookups:
        yield f"{x.input} takes the rows that {x.ids.name} selected; that lookup is not proved"


def _encoded(surgery: Surgery) -> Iterator[str]:
    """Say how strings, maps and missing values are encoded, which a user of the fixed file must know."""
    model = surgery.model
    label_map = surgery.model.label_map or LabelMap()
    for name, strings in label_map.strings.items():
        if name in model.inputs or name in model.outputs:
            other = f"; any other is {len(strings)}" if name in model.inputs else ""
            yield f"{name} holds a string's index, from 0: {listed(strings)}{other}"
    for value in surgery.source.model.graph.output:
        if value.type.HasField("sequence_type") and value.name in model.outputs.keys() & label_map.classes:
            yield f"{value.name} is a tensor, not a map, with the classes {listed(label_map.classes[value.name])}"
    if flags := listed(flag for flag in label_map.missing.values() if flag in model.inputs):
        yield f"a missing value is marked in {flags}, in place of NaN"


def _dropped(surgery: Surgery) -> list[str]:
    solution, model = surgery.solution, surgery.model
    kept = {*model.inputs, *(x.name for x in model.original_inputs_in_use)}
    gone = [name for name in solution.inputs if name not in kept]
    groups = {
        "pinned inputs": list(solution.pinned),
        "inputs with no elements": [name for name in gone if not size(solution.inputs[name])],
        "inputs that no kept output reads": [
            n for n in gone if size(solution.inputs[n]) and n not in solution.pinned
        ],
        "outputs with no elements": [
            name for name in solution.outputs if name not in surgery.model.output_names
        ],
    }
    return [f"dropped {reason}: {listed(names)}" for reason, names in groups.items() if names]
