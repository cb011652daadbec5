"""Takes ONNX's own node cases through `fix` and ezkl, and through `compile` and `run`, and sorts them by what comes out.

python benchmarks/conformance.py --table docs/conformance.md
python benchmarks/conformance.py test_pad test_gather      # cases whose name starts so
python benchmarks/conformance.py --log sweep.jsonl test_pad   # these anew, and the others from the log
python benchmarks/conformance.py --only compile --every 5     # one command, on every fifth case
"""

import argparse
import json
import os
import sys
import tempfile
import time
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import ezkl_process
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

import onnxsurgeon
from onnxsurgeon.backends import attempts, messages, prover, sizing
from onnxsurgeon.backends.child import OUT_OF_MEMORY, BackendFailure, one_line
from onnxsurgeon.backends.runtimes import Tensors, load_onnxruntime, load_reference
from onnxsurgeon.model.files.load import load
from onnxsurgeon.surgery.account import versions
from onnxsurgeon.surgery.checks.extremes import Extremes
from onnxsurgeon.surgery.interface import static_interface

RIGHT, UNMOCKED, CHECKED = "right", "right witness", "breaks a check"
REFUSED, OUT_OF_RANGE, WRONG = "refused", "outside range", "wrong"
VERDICTS = RIGHT, UNMOCKED, CHECKED, REFUSED, OUT_OF_RANGE, WRONG
FAULT = "fault"
COMPILE_VERDICTS = RIGHT, REFUSED, FAULT
SCALE, LEGS = 12, 3
ARGUMENTS = prover.precision(SCALE, LEGS)
LARGEST = 2**15
MOCK_ROWS = 2**18  # `mock` takes half a minute for a million rows, and the largest cases do not fit in memory
TOLERANCE, SLACK_STEPS = 0.02, 2  # of the largest expected magnitude, plus a few fixed-point steps
# Formal inputs that a real model holds as constants.
PARAMETERS = set(
    """axes axis block_shape cond constant_value depth dft_length ends frame_length frame_step image_shape
    indices k K M max min nonpad_kv_seqlen output_shape pads position ratio repeats roi scales sequence_lens shape
    size sizes split starts steps training_mode values write_indices""".split()
)
ALL_PARAMETERS = ("ConstantOfShape", "Range", "MelWeightMatrix")
# The stored result of this case counts a last window's overhang as padding. onnxruntime and PyTorch do not.
DISPUTED = ("test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",)
COMMANDS = "fix", "compile"
CASES: dict[str, TestCase] = {}


@dataclass(frozen=True)
class Outcome:
    case: str
    operator: str
    verdict: str
    detail: str = ""
    needlessly_refused: bool = False  # ezkl computes the unfixed case correctly
    seconds: float = 0
    command: str = "fix"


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


def rounded(x: Any) -> Any:
    if x.dtype.kind != "f":
        return np.asarray(x)
    return np.asarray(np.round(x * np.float64(2**SCALE)) / 2**SCALE).astype(x.dtype)


def outputs_of_original(model: onnx.ModelProto, feeds: Tensors, names: list[str]) -> Tensors:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "original.onnx"))
        try:
            return load_onnxruntime(path, names)(feeds)
        except Exception:  # too new for onnxruntime, or of a type that it lacks
            return load_reference(path, names)(feeds)


def mocked_witness(model: Path, feeds: Tensors, lookup_range: tuple[int, int]) -> prover.Witness:
    settings = model.with_suffix(".json")
    arguments = {**ARGUMENTS, "lookup_range": lookup_range, "disable_freivalds": True}
    sizing.smallest_settings(model, settings, arguments, search=True)
    return prover.witnesses(model, settings, [feeds], mock=True)[0]


def verdict_of_ezkl(model: Path, feeds: Tensors, expected: Tensors, mock: bool) -> tuple[str, str]:
    """A first witness is compared and gives the lookup range. That of the smallest circuit is compared again."""
    try:
        (witness,) = ezkl_process.call(attempts.witness_attempts, model, [feeds], ARGUMENTS, False)
    except BackendFailure as failure:
        return WRONG, failure.message
    if fault := witness if isinstance(witness, str) else difference(witness.outputs, expected):
        return WRONG, one_line(fault)
    if not mock:
        return UNMOCKED, ""
    try:
        witness = ezkl_process.call(mocked_witness, model, feeds, witness.lookup_range)
    except BackendFailure as failure:
        return UNMOCKED if failure.message == OUT_OF_MEMORY else WRONG, failure.message
    fault = difference(witness.outputs, expected)
    return WRONG if fault else RIGHT, fault


def difference(outputs: list[Any], expected: Tensors, slack: float = SLACK_STEPS / 2**SCALE) -> str:
    if len(outputs) != len(expected):
        return f"{len(outputs)} outputs in place of {len(expected)}"
    for got, (name, want) in zip(outputs, expected.items()):
        if not is_numeric(want) or got.size != want.size:
            return f"{name} has another type or size"
        reference = want.astype(np.float64).ravel()
        limit = TOLERANCE * np.abs(reference).max(initial=0) + slack if want.dtype.kind == "f" else 0
        if not (error := np.abs(got.ravel() - reference).max(initial=0)) <= limit:
            return f"{name} is off by {error:.3g}, limit {limit:.3g}"
    return ""


def is_unresolvable(expected: Tensors) -> bool:
    return any(y.dtype.kind == "f" and 0 < np.abs(y).max() < 4 / 2**SCALE for y in expected.values())


def largest_inside(model: Path, feeds: Tensors) -> float:
    return Extremes(static_interface(load(model)).model, [feeds], model.parent).largest()[1]


def breaks_a_check(fixed: onnxsurgeon.Result, feeds: Tensors) -> bool:
    """In floating point too, so that it is the input which does, and not ezkl."""
    try:
        load_onnxruntime(fixed.path, [y.name for y in fixed.report.outputs])(feeds)
    except Exception as error:
        return messages.is_failed_check(str(error))
    return False


def shape_option(feeds: Tensors) -> dict[str, Any]:
    """The option that gives each input its shape. A case with strings or sequences goes without it."""
    return {"shape": {k: x.shape for k, x in feeds.items()}} if all(map(is_numeric, feeds.values())) else {}


def verdict_after_fix(original: Path, feeds: Tensors, expected: Tensors, mock_rows: int) -> tuple[str, str]:
    if options := shape_option(feeds):
        options["data"] = original.with_name("data.npz")
        np.savez(options["data"], **feeds)
    fixed = onnxsurgeon.fix(original, path := original.with_name("fixed.onnx"), verify=False, **options)
    if not options:  # strings, which have become indices
        interface = static_interface(load(path))
        feeds = interface.feeds(*interface.read_all(feeds, None))
    feeds = {x.name: feeds[x.name] for x in fixed.report.inputs}
    expected = {y.name: expected[y.name] for y in fixed.report.outputs}
    verdict, fault = verdict_of_ezkl(path, feeds, expected, fixed.report.rows.after_cost_rules <= mock_rows)
    if verdict != WRONG:
        return verdict, fault
    if breaks_a_check(fixed, feeds):
        checks = "; ".join(rule.checks for rule in fixed.report.rules if rule.checks)
        has_witness = isinstance(
            ezkl_process.call(attempts.witness_attempts, path, [feeds], ARGUMENTS, False)[0], prover.Witness
        )
        return (CHECKED, checks) if checks and not has_witness else (WRONG, fault)
    if is_unresolvable(expected) or largest_inside(path, feeds) > LARGEST:
        return OUT_OF_RANGE, fault
    onnxsurgeon.fix(original, path, **options)  # verification is slow, and all that it can do is refuse
    return WRONG, fault


def operator_of(case: TestCase) -> str:
    return unexpanded(case).model.graph.node[-1].op_type


def judge(name: str, mock_rows: int = MOCK_ROWS) -> Outcome:
    """Take a case through `fix` and ezkl."""
    case = CASES[name]
    operator = operator_of(case)
    model, feeds, expected = prepare(case)
    if not is_in_range(feeds) or not is_in_range(expected):
        return Outcome(name, operator, OUT_OF_RANGE)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, original := Path(folder, "original.onnx"))
        if plain := all(map(is_numeric, feeds.values())):
            exact, feeds = feeds, {k: rounded(x) for k, x in feeds.items()}
            if any((exact[k] != feeds[k]).any() for k in feeds):
                expected = outputs_of_original(model, feeds, list(expected))
        if not is_in_range(expected):
            return Outcome(name, operator, OUT_OF_RANGE)
        try:
            return Outcome(name, operator, *verdict_after_fix(original, feeds, expected, mock_rows))
        except onnxsurgeon.SurgeonError as error:
            needless = plain and verdict_of_ezkl(original, feeds, expected, mock_rows > 0)[0] != WRONG
            return Outcome(name, operator, REFUSED, error.message, needless)
        except Exception as error:
            return Outcome(name, operator, WRONG, f"fix crashed: {error!r}")


def verdict_of_compile(model: onnx.ModelProto, feeds: Tensors, expected: Tensors) -> tuple[str, str]:
    """Every output is asked for by name, because `compile` would otherwise leave out one that is a cache."""
    wanted = [name for name, y in expected.items() if np.size(y)]
    try:
        circuit = onnxsurgeon.compile(model, data=[feeds], outputs=wanted, **shape_option(feeds))
    except onnxsurgeon.SurgeonError as error:
        return FAULT if "fault of onnxsurgeon" in error.advice else REFUSED, error.message
    done = circuit.run([feeds])
    if (outputs := done.outputs[0]) is None:
        return FAULT, f"it refuses its own data: {done.refused[0]}"
    if lost := [name for name in wanted if name not in outputs]:
        return FAULT, f"{lost[0]} is missing"
    numbers = {name: expected[name] for name in outputs if is_numeric(expected[name])}
    for name in outputs.keys() - numbers.keys():
        if outputs[name].tolist() != expected[name].tolist():
            return FAULT, f"{name} holds other strings"
    fault = difference([outputs[name] for name in numbers], numbers, slack=0)
    if fault and len(numbers) == len(outputs) and is_unresolvable(numbers):
        # A few cases store a tiny result that the original itself rounds to 0, and a circuit follows the original.
        computed = outputs_of_original(model, feeds, list(outputs))
        if not difference(list(outputs.values()), computed, slack=0):
            return RIGHT, f"as the original computes it; beside the stored result, {fault}"
    return FAULT if fault else RIGHT, fault


def judge_compiled(name: str) -> Outcome | None:
    """Take a case through `compile` and `run`. Return None if it is out of range, or if `fix` refuses it."""
    model, feeds, expected = prepare(CASES[name])
    if not is_in_range(feeds) or not is_in_range(expected):
        return None
    try:
        onnxsurgeon.fix(model, verify=False, **shape_option(feeds))
    except onnxsurgeon.SurgeonError:
        return None
    if name in DISPUTED:
        expected = outputs_of_original(model, feeds, list(expected))
    try:
        verdict, detail = verdict_of_compile(model, feeds, expected)
    except Exception as error:
        verdict, detail = FAULT, one_line(f"it crashed: {error!r}")
    return Outcome(name, operator_of(CASES[name]), verdict, detail, command="compile")


def timed(task: tuple[str, str], mock_rows: int) -> Outcome | None:
    name, command = task
    started = time.monotonic()
    outcome = judge(name, mock_rows) if command == "fix" else judge_compiled(name)
    return outcome and replace(outcome, seconds=round(time.monotonic() - started, 2))


def load_cases() -> None:
    with warnings.catch_warnings(action="ignore"):
        CASES.update(CASES or {case.name: case for case in collect_testcases()})  # a forked worker has them


def table(every: list[Outcome], mock_rows: int, step: int = 1) -> str:
    sample = f", which are a sample (`--every {step}`)" if step > 1 else ""
    by_operator: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for outcome in every:
        by_operator[outcome.operator][outcome.command, outcome.verdict] += 1
    outcomes = [outcome for outcome in every if outcome.command == "fix"]
    compiled = Counter(outcome.verdict for outcome in every if outcome.command == "compile")
    columns = [("fix", x) for x in VERDICTS] + [("compile", x) for x in COMPILE_VERDICTS]
    headings = [*VERDICTS, *(f"`compile`: {verdict}" for verdict in COMPILE_VERDICTS)]
    faults = [f"- `{outcome.case}`: {outcome.detail}" for outcome in every if outcome.verdict == FAULT]
    totals, used = Counter(outcome.verdict for outcome in outcomes), versions()
    needless = [outcome.case for outcome in outcomes if outcome.needlessly_refused]
    wrong = [f"- `{outcome.case}`: {outcome.detail}" for outcome in outcomes if outcome.verdict == WRONG]

    def listed(cases: list[str]) -> str:
        return ", ".join(f"`{case}`" for case in cases) or "none"

    def having(verdict: str) -> str:
        return listed([outcome.case for outcome in outcomes if outcome.verdict == verdict])

    def row(label: str, counts: Counter[tuple[str, str]]) -> str:
        return f"| {label} | {' | '.join(str(counts[column] or '') for column in columns)} |"

    return f"""# Conformance

`make conformance` writes this page from the {len(outcomes):,} node cases of onnx {used["onnx"]}, with ezkl {used["ezkl"]}.
It makes each case's parameters (axes, pads, indices, exponents) constant.

## `fix`

The sweep rounds the inputs to scale {SCALE}
and runs `fix`. It compares ezkl's witness at that scale with {LEGS} legs, and then runs `mock` on the smallest
circuit that holds the same integers, whose witness it compares too. The rules are judged without verification.
That runs only where the result is faulty, to see whether `fix` would have refused.

| verdict | meaning | cases |
| --- | --- | --- |
| {RIGHT} | integers equal; floats within {TOLERANCE:.0%} of the largest, plus {SLACK_STEPS} fixed-point steps; `mock` passes | {totals[RIGHT]} |
| {UNMOCKED} | the same comparison, without `mock`: the circuit has over {mock_rows:,} predicted rows (`--mock-rows`), or does not fit {ezkl_process.MEMORY / 1e9:.0f} GB | {totals[UNMOCKED]} |
| {CHECKED} | there is no witness, and onnxruntime too stops at a check that the summary declares | {totals[CHECKED]} |
| {REFUSED} | `fix` wrote nothing and said why | {totals[REFUSED]} |
| {OUT_OF_RANGE} | an input or output is NaN, infinite or above {LARGEST:,}; or ezkl is wrong where a tensor inside is above that, or a whole output is below 4 steps | {totals[OUT_OF_RANGE]} |
| {WRONG} | `fix` succeeded, and ezkl then failed or gave another result | {totals[WRONG]} |

- Judged by the witness alone: {having(UNMOCKED)}.
- Breaking a check: {having(CHECKED)}.
- Refused, although ezkl computes them correctly as they are: {listed(needless)}.
{chr(10).join(["", *wrong, ""]) if wrong else ""}
## `compile`

A case that `fix` takes, and whose inputs and outputs are within its range, also goes through `compile` and `run`. Its one
set of inputs, unrounded, is both the calibration data and the sample that is run. So this tests how each operator is lowered,
and not how well a circuit does on unseen inputs. ezkl takes no part. The figures are from {compiled.total():,} such cases{sample}.

| verdict | meaning | cases |
| --- | --- | --- |
| {RIGHT} | integers and strings equal; floats within {TOLERANCE:.0%} of the largest. An output below 4 steps of scale {SCALE} may match the original's own result in place of the stored one | {compiled[RIGHT]} |
| {REFUSED} | `compile` wrote nothing and said why | {compiled[REFUSED]} |
| {FAULT} | `compile` crashed or blamed itself, or its circuit refused the input or gave another result | {compiled[FAULT]} |

Judged by onnxruntime's result, with which PyTorch agrees, and not by the stored one: {listed(list(DISPUTED))}.
{chr(10).join(["", *faults, ""]) if faults else ""}
## By operator

| operator | {" | ".join(headings)} |
| --- |{" --- |" * len(headings)}
{chr(10).join(row(operator, counts) for operator, counts in sorted(by_operator.items()))}
"""


def read_log(path: Path) -> dict[tuple[str, str], Outcome]:
    """A case's last line counts."""
    lines = path.read_text().splitlines() if path.exists() else []
    outcomes = (Outcome(**json.loads(line)) for line in lines)
    return {(outcome.case, outcome.command): outcome for outcome in outcomes}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("prefixes", nargs="*")
    parser.add_argument("--every", type=int, default=1, help="take every Nth case")
    parser.add_argument("--only", choices=COMMANDS, help="judge this command alone")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--mock-rows", type=int, default=MOCK_ROWS, help="judge a larger circuit by its witness alone"
    )
    parser.add_argument("--table", type=Path, help="write the counts here, as Markdown")
    parser.add_argument(
        "--log", type=Path, default=Path(os.devnull), help="add each outcome to this file, as a line of JSON"
    )
    options = parser.parse_args()
    load_cases()
    names = [name for name in sorted(CASES) if name.startswith(tuple(options.prefixes or [""]))]
    commands = [options.only] if options.only else COMMANDS
    tasks = product(names[:: options.every], commands)
    found = read_log(options.log)
    with ProcessPoolExecutor(options.jobs, initializer=load_cases) as pool, options.log.open("a") as log:
        for outcome in filter(None, pool.map(partial(timed, mock_rows=options.mock_rows), tasks)):
            found[outcome.case, outcome.command] = outcome
            print(json.dumps(asdict(outcome)), file=log, flush=True)
            if outcome.verdict in (WRONG, FAULT) or outcome.needlessly_refused:
                print(outcome.case, outcome.command, outcome.verdict, outcome.detail, flush=True)
    outcomes = [found[key] for key in sorted(found)]
    if options.table:
        options.table.write_text(table(outcomes, options.mock_rows, options.every))
    for command in commands:
        counts = Counter(outcome.verdict for outcome in outcomes if outcome.command == command)
        print(f"{command}: {', '.join(f'{count} {verdict}' for verdict, count in counts.most_common())}")
    return int(any(outcome.verdict in (WRONG, FAULT) for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
