"""Fills in the report."""

import importlib.metadata
import platform
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from onnx_ir import Value

import onnxsurgeon
from onnxsurgeon.analysis.unreached import unreached
from onnxsurgeon.backends.child import is_installed
from onnxsurgeon.circuit import profile
from onnxsurgeon.data import embeddings
from onnxsurgeon.errors import listed
from onnxsurgeon.files.load import Source
from onnxsurgeon.files.save import SplitModel, sha256
from onnxsurgeon.graph.values import dtype, shape, size
from onnxsurgeon.report import Check, File, Report, RuleUse, Tensor
from onnxsurgeon.surgery.passes import Operation

LIBRARIES = ("ezkl", "numpy", "onnx", "onnx_ir", "onnxruntime", "tract")


def describe_operation(
    operation: Operation, checks: list[Check], caveat: str | None, original: File, result: File
) -> Report:
    binding = operation.resolved.binding
    return Report(
        original=original,
        result=result,
        target=operation.options.target,
        options=asdict(operation.options),
        sizes=[*binding.symbols.values(), *binding.notes.values()],
        inputs=[tensor(str(value.name), value) for value in operation.inputs],
        outputs=[tensor(*pair) for pair in zip(operation.output_names, operation.graph.outputs, strict=True)],
        changes=[*operation.source.repairs, *_interface_changes(operation), *_dropped(operation)],
        rules=[
            RuleUse(r.name, count, r.safety, r.assumes, r.bound)
            for r, count in Counter(operation.rules_used).items()
        ],
        rows=operation.rows,
        checks=checks,
        warnings=[
            *binding.warnings,
            *unreached(operation.source),
            *[embeddings.NOT_PROVED] * bool(operation.lookups),
            *filter(None, [caveat, _beyond_one_machine(operation)]),
        ],
        versions=versions(),
    )


def describe_files(
    source: Source, model: SplitModel, draft: Path, output: Path, digests: bool
) -> tuple[File, File]:
    """Without `digests` the hashes are left empty, which saves reading both models once more."""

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


def tensor(name: str, value: Value) -> Tensor:
    return Tensor(name, dtype(value).name.lower(), list(shape(value)))


def versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in LIBRARIES if is_installed(name)}
    return {"onnxsurgeon": onnxsurgeon.__version__, "python": platform.python_version(), **libraries}


def _beyond_one_machine(operation: Operation) -> str | None:
    if operation.rows is None or operation.rows.logrows <= profile.PROVABLE_LOGROWS:
        return None
    return (
        f"this circuit is beyond what one machine can prove: logrows {operation.rows.logrows} takes about "
        f"{profile.proving_bytes(operation.rows.logrows) / 1e9:,.0f} GB. "
        f"What would help most: {', '.join(profile.cheaper_flags(operation.graph, operation.output_names))}"
    )


def _interface_changes(operation: Operation) -> list[str]:
    rewritten = operation.resize.rewritten if operation.resize else []
    return [
        *[f"resized by rewriting the constants of {listed(rewritten, 3)}"] * bool(rewritten),
        *(f"{name} holds the last position only" for name in operation.last_token_outputs),
        *(
            f"{x.input} takes the rows that {x.ids.name} selected; that lookup is not proved"
            for x in operation.lookups
        ),
    ]


def _dropped(operation: Operation) -> list[str]:
    resolved, kept = operation.resolved, {x.name for x in operation.original_inputs_in_use}
    gone = [name for name in resolved.inputs if name not in kept]
    groups = {
        "pinned inputs": list(resolved.pinned),
        "inputs with no elements": [name for name in gone if not size(resolved.inputs[name])],
        "inputs that no kept output reads": [
            n for n in gone if size(resolved.inputs[n]) and n not in resolved.pinned
        ],
        "outputs with no elements": [name for name in resolved.outputs if name not in operation.output_names],
    }
    return [f"dropped {reason}: {listed(names)}" for reason, names in groups.items() if names]
