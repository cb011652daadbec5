"""The `commit` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from onnxsurgeon.cli.arguments import Json, Label, Sample, Samples, Tokenizer
from onnxsurgeon.cli.data_flags import with_data_flags
from onnxsurgeon.cli.terminal import print_json, say, section, warn
from onnxsurgeon.dataset import Dataset


@with_data_flags(Samples)
def commit(
    key: Annotated[
        Path, Option(metavar="FILE", help="The verifier.key of a circuit that was compiled with --commit.")
    ],
    data: Dataset,
    output: Annotated[
        Path,
        Option("-o", "--output", metavar="OPENING.json", help="Write the secret opening to this new file."),
    ],
    sample: Sample = None,
    label: Label = None,
    tokenizer: Tokenizer = None,
    as_json: Json = False,
) -> None:
    """Commit to one record, so that a prover can show that the model ran on that very record.

    Publish or sign the commitment, and give the opening to the prover alone.

    \b
    Examples:
      onnxsurgeon commit --key verifier.key --data records.csv --sample 0 -o opening.json
    """
    from onnxsurgeon.commands.commit import commit

    done = commit(key, data, output, sample=sample, tokenizer=tokenizer, label=label)
    if as_json:
        print_json({"commitment": done.commitment, "model": done.model})
    else:
        say(f"wrote {output}", "bold green")
        section(
            "model",
            [done.model, "The key says how the data is read, so check this digest with its auditor's."],
        )
        section("public", [f"the commitment {done.commitment}"])
        section("secret", [f"{output}, with which anyone could test a guess of the record"])
    for warning in done.warnings:
        warn(warning)
