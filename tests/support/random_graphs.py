"""Follows random graphs through `fix` to ezkl's witness.

    python tests/support/random_graphs.py FIRST COUNT [--jobs N] [--verify]

Verification is off unless asked for: it takes ten times as long, and would turn a wrong rule into a refusal.
"""

import argparse
import enum
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import onnx
from graph_generator import generate, session

import onnxsurgeon
from onnxsurgeon.backends import messages, prover
from onnxsurgeon.backends.child import QUIET
from onnxsurgeon.surgery.checks.perturbation import perturbed

SCALE, LEGS = 12, 3
FINER = [(SCALE, 5), (20, 5), (30, 7)]  # The last resolves 1e-6, and the reciprocal of 2e7.
TOLERANCE, SLACK = 0.02, 4 / 2**SCALE
RANGE = 2.0 ** (14 * LEGS - 2 * SCALE - 1)  # of a product, before ezkl rescales it
WIDEST_RANGE = 2.0 ** (14 * 5 - 2 * SCALE - 1)
PERTURBED_RUNS = 24
SECONDS = 120
MOST_REFUSED = 0.02


class Outcome(enum.Enum):
    RIGHT = "right"
    ROUNDING = "right up to rounding, which moves the original as far"
    FINER = "right at a finer scale or with more legs"
    REFUSED = "refused"
    CHECKED = "no witness: the input breaks a declared check"
    RANGE = "no witness: a value is beyond ezkl's range"
    WRONG = "wrong"
    EZKL_FAILURE = "ezkl failure"
    TRACEBACK = "traceback"


FAULTS = (Outcome.WRONG, Outcome.EZKL_FAILURE, Outcome.TRACEBACK)


def judge(model, feeds, folder, verify=False):
    """The outcome, and what was seen. The backends run in this process, and may end it."""
    try:
        fixed = onnxsurgeon.fix(model, folder / "fixed.onnx", verify=verify)
    except onnxsurgeon.SurgeonError as error:
        return Outcome.REFUSED, str(error)
    given = {x.name: feeds[x.name] for x in fixed.report.inputs}
    expected, rules = session(model).run(None, feeds), fixed.report.rules
    tolerance = TOLERANCE + sum(rule.bound for rule in rules)
    got = witness(fixed.path, given, SCALE, LEGS)
    if is_close(got, expected, tolerance):
        return Outcome.RIGHT, ""
    failed = isinstance(got, str)
    if failed and any(rule.checks for rule in rules) and breaks_a_check(fixed.model, given):
        return Outcome.CHECKED, "; ".join(rule.checks for rule in rules if rule.checks)
    if failed and is_beyond_range(got, model, fixed, feeds, given):
        return Outcome.RANGE, got
    if not failed and is_close(got, expected, tolerance, rounding_reach(model, feeds, expected)):
        return Outcome.ROUNDING, ""
    if any(is_close(witness(fixed.path, given, *finer), expected, tolerance) for finer in FINER):
        return Outcome.FINER, ""
    if failed:
        return Outcome.EZKL_FAILURE, got
    return Outcome.WRONG, f"{[y.tolist() for y in got]}, not {[y.ravel().tolist() for y in expected]}"


def witness(path, feeds, scale, legs):
    """Its outputs, or ezkl's message."""
    try:
        return prover.witnesses_at(path, [feeds], prover.precision(scale, legs))[0].outputs
    except BaseException as error:  # a Rust panic is no Exception
        return " ".join(str(error).split())[:300]


def is_close(got, expected, tolerance, reaches=None):
    if isinstance(got, str) or [y.size for y in got] != [y.size for y in expected]:
        return False
    for value, reference, reach in zip(got, expected, reaches or [0] * len(got)):
        limit = tolerance * np.abs(reference).max() + SLACK if reference.dtype.kind == "f" else 0
        if not (np.abs(value - reference.ravel()) <= limit + reach).all():
            return False
    return True


def rounding_reach(model, feeds, expected):
    """How far each element of the original's outputs moves when its inexact floats move by two steps."""
    runner, reaches = (
        session(perturbed(with_slopes_as_constants(model), 2 / 2**SCALE)),
        [np.zeros(y.size) for y in expected],
    )
    for _ in range(PERTURBED_RUNS):
        try:
            moved = runner.run(None, feeds)
        except Exception:  # an index has left its table
            continue
        for reach, y, reference in zip(reaches, moved, expected):
            distance = np.abs(y.astype(np.float64) - reference).ravel()
            np.maximum(reach, np.nan_to_num(distance, nan=np.inf), out=reach)
    return reaches


def with_slopes_as_constants(model):
    """Fixed point rounds a slope like any other constant, but only constants are perturbed."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for node in copy.graph.node:
        if node.op_type == "LeakyRelu" and node.attribute:
            node.op_type, name = "PRelu", f"{node.output[0]} slope"
            copy.graph.initializer.append(
                onnx.numpy_helper.from_array(np.float32(node.attribute.pop().f), name)
            )
            node.input.append(name)
    return copy


def breaks_a_check(fixed, feeds):
    """In floating point too, so that it is the input which does, and not ezkl."""
    try:
        session(fixed).run(None, feeds)
    except Exception as error:
        return messages.is_failed_check(str(error))
    return False


def is_beyond_range(message, model, fixed, feeds, given):
    """Both models must hold such a value: neither a fill that is gone nor a rule's own large number is an excuse."""
    largest = min(largest_value(model, feeds), largest_value(fixed.model, given))
    if largest < RANGE:
        return False
    if any(words in message for words in ("too large to be represented", "decomposition", "overflow")):
        return True
    # Most layouts only say "synthesis error". It was the range if more legs help, or if none could.
    return largest >= WIDEST_RANGE or not isinstance(witness(fixed.path, given, SCALE, 5), str)


def largest_value(model, feeds):
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    exposed.graph.output.extend(exposed.graph.value_info)
    values = [*session(exposed).run(None, feeds), *feeds.values()]
    return max(np.nan_to_num(np.abs(y.astype(np.float64)), nan=np.inf).max() for y in values)


def _start_worker(folder):
    os.environ.update(QUIET, EZKL_REPO_PATH=folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())  # panics are printed there
    logging.disable()


def _judge_seed(seed, folder, verify):
    signal.alarm(SECONDS)  # ends a worker that hangs
    try:
        return judge(*generate(seed), Path(folder), verify)
    except Exception:
        return Outcome.TRACEBACK, traceback.format_exc()
    finally:
        signal.alarm(0)


def _judge_in_worker(seeds, verify):
    """One process takes seed after seed. When a backend ends it, another takes over."""
    found, context = {}, multiprocessing.get_context("spawn")
    while pending := [seed for seed in seeds if seed not in found]:
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, context, _start_worker, (folder,)) as worker,
        ):
            for seed in pending:
                try:
                    found[seed] = worker.submit(_judge_seed, seed, folder, verify).result()
                except BrokenProcessPool:
                    found[seed] = Outcome.EZKL_FAILURE, f"the process died, or took over {SECONDS} s"
                    break
    return found


def outcomes(seeds, jobs=1, verify=False):
    with ThreadPoolExecutor(jobs) as pool:
        shares = pool.map(lambda job: _judge_in_worker(seeds[job::jobs], verify), range(jobs))
        return dict(sorted(pair for share in shares for pair in share.items()))


def describe(seed, outcome, seen):
    model, feeds = generate(seed)
    del model.graph.value_info[:]
    inputs = {name: x.tolist() for name, x in feeds.items()}
    return f"seed {seed}: {outcome.value}: {seen}\n{onnx.printer.to_text(model)}\ninputs: {inputs}\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--verify", action="store_true")
    options = parser.parse_args()
    found = outcomes(range(options.first, options.first + options.count), options.jobs, options.verify)
    for seed, (outcome, seen) in found.items():
        if outcome in (*FAULTS, Outcome.REFUSED):
            print(describe(seed, outcome, seen))
    counts = Counter(outcome for outcome, _ in found.values())
    for outcome in Outcome:
        print(f"{counts[outcome]:6} {outcome.value}")
    return int(any(counts[x] for x in FAULTS) or counts[Outcome.REFUSED] > MOST_REFUSED * options.count)


if __name__ == "__main__":
    sys.exit(main())
