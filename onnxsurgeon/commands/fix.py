"""`fix`: load, operate, verify, save."""

import functools
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from onnxsurgeon.checks.verification import Verification
from onnxsurgeon.data import embeddings
from onnxsurgeon.errors import BadInput
from onnxsurgeon.files.atomic import refuse_overwriting, staged
from onnxsurgeon.files.load import Source, load
from onnxsurgeon.files.save import save
from onnxsurgeon.options import Options
from onnxsurgeon.report import Report
from onnxsurgeon.surgery.account import describe_files, describe_operation
from onnxsurgeon.surgery.passes import operate

StrPath = str | os.PathLike[str]
NOT_RUN = (
    "the resized model's values are unverified: constants were rewritten, and verification was turned off"
)


@dataclass(frozen=True)
class Result:
    report: Report
    path: Path | None  # None where no output was named
    _read: Callable[[], onnx.ModelProto]

    @functools.cached_property
    def model(self) -> onnx.ModelProto:
        """The fixed model, with its weights in memory."""
        return self._read()


def fix(model: StrPath | onnx.ModelProto, output: StrPath | None = None, **options: Any) -> Result:
    """Make a model static and fit for its target, and verify it. It is written only if `output` is given.

    The options are the command's flags: `fix("model.onnx", seq=64, past=64, pin={"attention_mask": 1})`.
    Raises CannotFix where the command exits with 1, and BadInput where it exits with 2.
    """
    chosen = Options.from_keywords(options)
    with tempfile.TemporaryDirectory(prefix="onnxsurgeon-") as folder:
        in_memory = isinstance(model, onnx.ModelProto)
        path = Path(folder, "original.onnx") if isinstance(model, onnx.ModelProto) else Path(model)
        if isinstance(model, onnx.ModelProto):
            path.write_bytes(model.SerializeToString())
        if output is None and chosen.embeddings_outside:
            raise BadInput("embeddings_outside writes its tables beside the output.", "Name an output.")
        destination = Path(output or Path(folder, "fixed.onnx"))
        report = fix_file(load(path), destination, chosen)
        report = report.without_paths(original=in_memory, result=output is None)
        if output is not None:
            return Result(report, destination, lambda: onnx.load(destination, format="protobuf"))
        fixed = onnx.load(destination)
        return Result(report, None, lambda: fixed)


def fix_file(
    source: Source,
    output: Path,
    options: Options,
    digests: bool = True,
    progress: Callable[[str], object] = str,
) -> Report:
    refuse_overwriting(output, source.data_files | options.files, "-o")
    progress("folding and rewriting")
    operation = operate(source, options)
    model = operation.export()
    with staged(output) as draft, tempfile.TemporaryDirectory(prefix="onnxsurgeon-") as scratch:
        verification = Verification(operation, Path(scratch)) if options.verify else None
        progress("writing")
        save(model, draft, output.name)
        if operation.lookups:
            embeddings.save_tables(operation.lookups, draft.with_name(embeddings.tables_path(output).name))
        progress("verifying")
        checks = verification.run(model, draft) if verification else []
        caveat = (
            verification.caveat
            if verification
            else operation.resize and operation.resize.rewritten and NOT_RUN
        )
        return describe_operation(
            operation, checks, caveat or None, *describe_files(source, model, draft, output, digests)
        )
