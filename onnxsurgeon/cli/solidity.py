"""The `solidity` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from onnxsurgeon.cli.arguments import Folder
from onnxsurgeon.cli.terminal import columns, command, progress, say, section, warn


def solidity(
    folder: Folder,
    output: Annotated[
        Path, Option("-o", "--output", metavar="FOLDER", help="Write the two contracts to this folder.")
    ],
) -> None:
    """Write contracts that verify a proof on an EVM chain and return its outputs. The circuit must be one part.

    \b
    Examples:
      onnxsurgeon solidity circuit -o contracts
    """
    from onnxsurgeon.commands.circuit import load
    from onnxsurgeon.proving.solidity import CODE_LIMIT, OURS

    with progress() as step:
        circuit = load(folder)
        step("writing the contracts")
        written = circuit.solidity(output)
    say(f"wrote {output}", "bold green")
    section("model", [written.model])
    sizes = written.code_bytes.items()
    section(
        "code", columns((name, f"about {round(size, -2):,} bytes of {CODE_LIMIT:,}") for name, size in sizes)
    )
    prove = ["onnxsurgeon", "prove", folder, "--data", "FILE", "-o", "proof.json", "--calldata", "call.hex"]
    if written.has_commitment:
        prove += ["--opening", "OPENING.json"]
    section(
        "next",
        [f"compile {OURS} with solc --optimize, and deploy it alone", f"what to send it: {command(prove)}"],
    )
    for warning in circuit.warnings:
        warn(warning)
