"""Takes ONNX's own node cases through `fix` and ezkl, and sorts them by what comes out.

python benchmarks/conformance.py --table docs/conformance.md
python benchmarks/conformance.py test_pad test_gather      # cases whose name starts so
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

import onnxsurgeon
from onnxsurgeon.backends import prover
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.runtimes import Tensors, run_onnxruntime, run_reference
from onnxsurgeon.checks.extremes import Extremes
from onnxsurgeon.files.load import load
from onnxsurgeon.surgery.account import versions
from onnxsurgeon.surgery.interface import static_interface

RIGHT, REFUSED, OUT_OF_RANGE, WRONG = VERDICTS = "right", "refused", "outside range", "wrong"
SCALE, LEGS = 12, 3
LARGEST = 2**15
MEMORY = 9_000_000 * 1024  # for each process, so that two huge circuits cannot take a machine of 24 GB down
TOLERANCE, SLACK_STEPS = 0.02, 2  # of the largest expected magnitude, plus a few fixed-point steps
# Formal inputs that a real model holds as constants.
PARAMETERS = set(
    """axes axis block_shape cond constant_value depth dft_length ends frame_length frame_step image_shape
    indices k K M max min nonpad_kv_seqlen output_shape pads position ratio repeats roi scales sequence_lens shape
    size sizes split starts steps training_mode values write_indices""".split()
)
ALL_PARAMETERS = ("ConstantOfShape", "Range", "MelWeightMatrix")
CASES: dict[str, TestCase] = {}


@dataclass(frozen=True)
class Outcome:
    case: str
    operator: str
    verdict: str
    detail: str = ""
    needlessly_refused: bool = False  # ezkl computes the unfixed case correctly


def parameter_names(case: TestCase) -> set[str]:
    names = set()
    for node in unexpanded(case).model.graph.node:
        formals = onnx.defs.get_schema(node.op_type, domain=node.domain).inputs
        for index, (formal, name) in enumerate(zip(formals, node.input)):
            quantization = "Linear" in node.op_type or "Integer" in node.op_type
            if (
                (formal.name in PARAMETERS and (node.op_type, index) != ("OneHot", 0))
                or (quantization and formal.name.endswith(("scale", "zero_point")))
                or node.op_type in ALL_PARAMETERS
                or (node.op_type, index) in (("Pow", 1), ("BitShift", 1))
            ):
                names.add(name)
    return names


def unexpanded(case: TestCase) -> TestCase:
    return CASES.get(case.name.partition("_expanded")[0], case)


def as_array(data: Any) -> Any:
    return onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data


def prepare(case: TestCase) -> tuple[onnx.ModelProto, Tensors, Tensors]:
    """The model with its parameters constant, its remaining inputs, and what it should give."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, outputs = case.data_sets[0]
    feeds = {value.name: as_array(data) for value, data in zip(model.graph.input, inputs)}
    for value in [value for value in model.graph.input if value.name in parameter_names(case)]:
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(np.asarray(feeds.pop(value.name)), value.name)
        )
        model.graph.input.remove(value)
    return model, feeds, {value.name: as_array(data) for value, data in zip(model.graph.output, outputs)}


def is_numeric(data: Any) -> bool:
    return isinstance(data, np.ndarray | np.generic) and data.dtype.kind in "biuf"


def is_in_range(tensors: Tensors) -> bool:
    return all((np.abs(x.astype(np.float64)) <= LARGEST).all() for x in tensors.values() if is_numeric(x))


def expected_after_rounding(path: Path, feeds: Tensors, names: list[str]) -> Tensors:
    try:
        return run_onnxruntime(path, [feeds], names)[0]
    except Exception:  # too new for onnxruntime, or of a type that it lacks
        return run_reference(path, [feeds], names)[0]


def fault_in_ezkl(model: Path, feeds: Tensors, expected: Tensors, mock: bool) -> str:
    """What ezkl gets wrong, or nothing."""
    try:
        outputs = call(prover.calibrated_witness, model, feeds, SCALE, LEGS, mock).outputs
    except BackendFailure as failure:
        return failure.message
    if len(outputs) != len(expected):
        return f"{len(outputs)} outputs in place of {len(expected)}"
    for got, (name, want) in zip(outputs, expected.items()):
        if not is_numeric(want) or got.size != want.size:
            return f"{name} has another type or size"
        reference = want.astype(np.float64).ravel()
        limit = (
            TOLERANCE * np.abs(reference).max(initial=0) + SLACK_STEPS / 2**SCALE
            if want.dtype.kind == "f"
            else 0
        )
        if (error := np.abs(got - reference).max(initial=0)) > limit:
            return f"{name} is off by {error:.3g}, limit {limit:.3g}"
    return ""


def is_unresolvable(expected: Tensors) -> bool:
    return any(y.dtype.kind == "f" and 0 < np.abs(y).max() < 4 / 2**SCALE for y in expected.values())


def largest_inside(model: Path, feeds: Tensors) -> float:
    return Extremes(static_interface(load(model)).model, [feeds], model.parent).largest()[1]


def judge(name: str, mock: bool = True) -> Outcome:
    case = CASES[name]
    operator = unexpanded(case).model.graph.node[-1].op_type
    model, feeds, expected = prepare(case)
    if not is_in_range(feeds) or not is_in_range(expected):
        return Outcome(name, operator, OUT_OF_RANGE)
    with tempfile.TemporaryDirectory() as folder:
        original, fixed, data = (Path(folder, file) for file in ("original.onnx", "fixed.onnx", "data.npz"))
        onnx.save(model, original)
        plain = all(map(is_numeric, feeds.values()))
        if plain:
            rounded = {
                k: (np.round(x * np.float64(2**SCALE)) / 2**SCALE).astype(x.dtype)
                if x.dtype.kind == "f"
                else x
                for k, x in feeds.items()
            }
            rounded = {k: np.asarray(x) for k, x in rounded.items()}
            if any((rounded[k] != feeds[k]).any() for k in feeds):
                expected = expected_after_rounding(original, rounded, list(expected))
            feeds = rounded
            np.savez(data, **feeds)
        if not is_in_range(expected):
            return Outcome(name, operator, OUT_OF_RANGE)
        try:
            shapes = {k: x.shape for k, x in feeds.items()} if plain else {}
            report = onnxsurgeon.fix(original, fixed, shape=shapes, data=data if plain else None).report
        except onnxsurgeon.SurgeonError as error:
            needless = plain and not fault_in_ezkl(original, feeds, expected, mock)
            return Outcome(name, operator, REFUSED, error.message, needless)
        except Exception as error:
            return Outcome(name, operator, WRONG, f"fix crashed: {error!r}")
        kept_feeds, kept = (
            {x.name: feeds[x.name] for x in report.inputs},
            {x.name: expected[x.name] for x in report.outputs},
        )
        fault = fault_in_ezkl(fixed, kept_feeds, kept, mock)
        if fault and (is_unresolvable(kept) or largest_inside(fixed, kept_feeds) > LARGEST):
            return Outcome(name, operator, OUT_OF_RANGE, fault)
        return Outcome(name, operator, WRONG if fault else RIGHT, fault)


def load_cases() -> None:
    with warnings.catch_warnings(action="ignore"):
        CASES.update(CASES or {case.name: case for case in collect_testcases()})  # a forked worker has them


def table(outcomes: list[Outcome]) -> str:
    by_operator: dict[str, Counter[str]] = defaultdict(Counter)
    for outcome in outcomes:
        by_operator[outcome.operator][outcome.verdict] += 1
    totals, used = Counter(outcome.verdict for outcome in outcomes), versions()
    needless = [f"`{outcome.case}`" for outcome in outcomes if outcome.needlessly_refused]
    wrong = [f"- `{outcome.case}`: {outcome.detail}" for outcome in outcomes if outcome.verdict == WRONG]

    def row(label: str, counts: Counter[str]) -> str:
        return f"| {label} | {' | '.join(str(counts[verdict] or '') for verdict in VERDICTS)} |"

    return f"""# Conformance

`make conformance` writes this page from the {len(outcomes):,} node cases of onnx {used["onnx"]}, with ezkl {used["ezkl"]}.
It makes each case's parameters (axes, pads, indices, exponents) constant, rounds its inputs to scale {SCALE},
runs `fix`, calibrates at that scale with {LEGS} legs, and runs `mock`. A process may take {MEMORY / 1e9:.0f} GB.

| verdict | meaning | cases |
| --- | --- | --- |
| {RIGHT} | integers equal; floats within {TOLERANCE:.0%} of the largest, plus {SLACK_STEPS} fixed-point steps | {totals[RIGHT]} |
| {REFUSED} | `fix` wrote nothing and said why | {totals[REFUSED]} |
| {OUT_OF_RANGE} | an input or output is NaN, infinite or above {LARGEST:,}; or ezkl is wrong where a tensor inside is above that, or a whole output is below 4 steps | {totals[OUT_OF_RANGE]} |
| {WRONG} | `fix` succeeded, and ezkl then failed or gave another result | {totals[WRONG]} |

Of the refused cases, ezkl computes {len(needless)} correctly as they are{": " + ", ".join(needless) if needless else ""}.
{chr(10).join(["", *wrong, ""]) if wrong else ""}
| operator | {" | ".join(VERDICTS)} |
| --- | --- | --- | --- | --- |
{chr(10).join(row(operator, counts) for operator, counts in sorted(by_operator.items()))}
"""


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prefixes", nargs="*")
    parser.add_argument("--every", type=int, default=1, help="take every Nth case")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--table", type=Path, help="write the counts here, as Markdown")
    parser.add_argument(
        "--log", type=Path, default=Path(os.devnull), help="write each outcome here, as a line of JSON"
    )
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    load_cases()
    names = [name for name in sorted(CASES) if name.startswith(tuple(options.prefixes or [""]))][
        :: options.every
    ]
    outcomes = []
    with ProcessPoolExecutor(options.jobs, initializer=load_cases) as pool, options.log.open("w") as log:
        for outcome in pool.map(judge, names):
            outcomes.append(outcome)
            print(json.dumps(asdict(outcome)), file=log, flush=True)
            if outcome.verdict == WRONG or outcome.needlessly_refused:
                print(outcome.case, outcome.verdict, outcome.detail, flush=True)
    if options.table:
        options.table.write_text(table(outcomes))
    print(", ".join(f"{sum(o.verdict == verdict for o in outcomes)} {verdict}" for verdict in VERDICTS))
    return int(any(outcome.verdict == WRONG for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
