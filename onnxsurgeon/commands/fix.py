"""`fix`: load, operate, verify, save."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from onnxsurgeon.errors import BadInput
from onnxsurgeon.model.data import embeddings
from onnxsurgeon.model.files.atomic import refuse_overwriting, scratch_folder, staged, writing
from onnxsurgeon.model.files.load import Source, load, path_of
from onnxsurgeon.model.files.save import save
from onnxsurgeon.options import Options, Progress, StrPath
from onnxsurgeon.report import Report
from onnxsurgeon.surgery.account import account, describe_files
from onnxsurgeon.surgery.checks.sampler import Sampler
from onnxsurgeon.surgery.checks.verification import Verification
from onnxsurgeon.surgery.engine.rule import EZKL
from onnxsurgeon.surgery.passes import Surgery, admit, find_roles
from onnxsurgeon.surgery.refusals import file_refusals

NOT_RUN = (
    "the resized model's values are unverified: constants were rewritten, and verification was turned off"
)


@dataclass(frozen=True)
class Result:
    """What `fix` returns: its report, and the fixed model."""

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
    with scratch_folder() as folder:
        path = path_of(model, folder)
        if output is None and chosen.embeddings_outside:
            raise BadInput("embeddings_outside writes its tables beside the output.", "Name an output.")
        destination = Path(output or Path(folder, "fixed.onnx"))
        report = fix_file(load(path), destination, chosen)
        report = report.without_paths(original=isinstance(model, onnx.ModelProto), result=output is None)
        if output is not None:
            return Result(report, destination, lambda: onnx.load(destination, format="protobuf"))
        fixed = onnx.load(destination)
        return Result(report, None, lambda: fixed)


def fix_file(
    source: Source, output: Path, options: Options, digests: bool = True, progress: Progress = str
) -> Report:
    """Run all passes on a loaded model, verify a draft of the result, and only then put it at `output`."""
    refuse_overwriting(output, source.data_files | options.files, "-o")
    progress("folding and rewriting")
    surgery = Surgery(source, options).run(find_roles)
    sampler = Sampler(surgery.model) if options.verify else None
    for until in (admit, None):  # the first time, before any weight is read for a file that cannot be written
        surgery.run(until)
        if options.target == EZKL and (refusal := next(file_refusals(surgery.model), None)):
            raise refusal
    model, lookups = surgery.model.export(), surgery.model.lookups
    with staged(output) as draft, scratch_folder() as scratch:
        verification = sampler and Verification(surgery, sampler, model, draft, scratch)
        progress("writing")
        with writing(output):  # or a full disk would be taken for a full temporary folder
            save(model, draft, output.name)
            if lookups:
                embeddings.save_tables(lookups, draft.with_name(embeddings.tables_path(output).name))
        progress("verifying")
        if verification:
            checks, caveat = verification.run(), verification.caveat
        else:
            checks, caveat = [], NOT_RUN if surgery.resize and surgery.resize.rewritten else None
        report = account(surgery, checks, caveat, *describe_files(source, model, draft, output, digests))
        return replace(report, warnings=report.warnings + verification.warnings) if verification else report
