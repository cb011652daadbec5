"""Time and peak memory of whole processes, interleaved with the peers' in one run.

python benchmarks/speed.py FOLDER    # which holds distilgpt2/, gpt2/ and bert/, as `make bench` exports them
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from example_models import path_of
from generated_models import write_chain

import onnxsurgeon

BIN = Path(sys.executable).parent
MODELS = {"distilgpt2": {"seq": 64, "past": 64}, "gpt2": {"seq": 64, "past": 64}, "bert": {"seq": 64}}
PEERS = ("onnxslim", "onnxsim", "polygraphy")
Command = list[object]


class Usage(NamedTuple):
    seconds: float
    mib: float
    cpu_seconds: float


def run(command: Command) -> Usage:
    """Peak memory is that of the largest single process."""
    # A child starts out with its parent's peak, so a small launcher stands between.
    launcher = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); u = r.getrusage(r.RUSAGE_CHILDREN); print(u.ru_maxrss / 1024, u.ru_utime + u.ru_stime)"
    os.sync()
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", launcher, *map(str, command)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return Usage(time.perf_counter() - start, *map(float, done.stdout.split()))


def medians(commands: dict[str, Command], rounds: int) -> dict[str, Usage]:
    runs = [{name: run(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: Usage(*map(statistics.median, zip(*(each[name] for each in runs)))) for name in commands}


def against_peers(name: str, model: Path, out: Path, rounds: int) -> None:
    sizes = MODELS[name]
    inputs = onnxsurgeon.fix(model, out, verify=False, target="tract", **sizes).report.inputs
    shapes = [f"{x.name}:{','.join(map(str, x.shape))}" for x in inputs]
    fix: Command = [
        BIN / "onnxsurgeon",
        "fix",
        model,
        "-o",
        out,
        *(f"--{flag}={size}" for flag, size in sizes.items()),
    ]
    bracketed = [f"{x.name}:{list(x.shape)}".replace(" ", "") for x in inputs]
    usage = medians(
        {
            "cp": ["cp", model, out],
            "onnxslim": [BIN / "onnxslim", model, out, "--input-shapes", *shapes],
            "onnxsim": [BIN / "onnxsim", model, out, "--overwrite-input-shape", *shapes],
            "polygraphy": [
                BIN / "polygraphy",
                "surgeon",
                "sanitize",
                model,
                "-o",
                out,
                "--fold-constants",
                "--override-input-shapes",
                *bracketed,
            ],
            "fix --no-verify": [*fix, "--no-verify"],
            "fix": fix,
        },
        rounds,
    )
    fastest, leanest, _ = (min(column) for column in zip(*(usage[peer] for peer in PEERS)))
    for program, (seconds, mib, _) in usage.items():
        print(
            f"| {name} | {program} | {seconds:.1f} | {seconds / fastest:.2f} | {mib:,.0f} | {mib / leanest:.2f} |",
            flush=True,
        )
    print(f"| {name} | output size / input size: {out.stat().st_size / model.stat().st_size:.3f} | | | | |")


def growth(label: str, small: Command, large: Command, rounds: int) -> None:
    a, b = medians({"small": small, "large": large}, rounds).values()
    print(
        f"| {label} | {a.seconds:.1f} -> {b.seconds:.1f} | {b.seconds / a.seconds:.2f} | {a.mib:,.0f} -> {b.mib:,.0f} | {b.mib / a.mib:.2f} |",
        flush=True,
    )


def scaling(real: Path, folder: Path, rounds: int) -> None:
    def fix_chain(layers: int, width: int, *flags: str) -> Command:
        model = write_chain(folder / f"chain-{layers}-{width}.onnx", layers, width)
        return [
            BIN / "onnxsurgeon",
            "fix",
            model,
            "-o",
            folder / "out.onnx",
            "--seq=4",
            "--no-verify",
            *flags,
        ]

    print("\n| from small to large | seconds | ratio | MiB | ratio |\n| --- | ---: | ---: | ---: | ---: |")
    inspect = BIN / "onnxsurgeon", "inspect"
    growth(
        "inspect: 127 kB to distilgpt2",
        [*inspect, path_of("gpt2")],
        [*inspect, real / "distilgpt2"],
        rounds + 2,
    )
    growth("2,000 to 20,000 nodes", fix_chain(250, 8), fix_chain(2500, 8), rounds)
    growth("100 MB to 1 GB of weights", fix_chain(24, 1024), fix_chain(24, 3238), rounds)
    seconds, mib, _ = run(fix_chain(75, 4096, "--target=tract"))
    print(f"| 5 GB, --target tract | {seconds:.1f} | | {mib:,.0f} | |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("real", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=[*MODELS, "scaling"], default=[*MODELS, "scaling"])
    options = parser.parse_args()
    print(
        "| model | program | seconds | / fastest peer | peak MiB | / leanest peer |\n| --- | --- | ---: | ---: | ---: | ---: |"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            if name == "scaling":
                scaling(options.real, Path(folder), options.rounds)
            else:
                against_peers(
                    name, options.real / name / "model.onnx", Path(folder, "out.onnx"), options.rounds
                )


if __name__ == "__main__":
    main()
