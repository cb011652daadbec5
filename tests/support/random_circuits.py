"""Follows random graphs through `compile` to ezkl's witness, on the graph's own input and on shuffles of it.

python tests/support/random_circuits.py FIRST COUNT
"""

import sys
import traceback
from collections import Counter

import numpy as np
from graph_generator import generate, session

import onnxsurgeon

SHUFFLES = 7
RIGHT, REFUSED, FAULT = "right", "refused", "fault"


def shuffles(model, feeds, seed):
    """Those on which the original is finite."""
    rng, runner = np.random.default_rng(seed), session(model)
    for _ in range(SHUFFLES):
        other = {
            name: rng.permutation(np.ravel(x)).reshape(np.shape(x)) if x.dtype.kind in "fb" else x
            for name, x in feeds.items()
        }
        try:
            if all(np.isfinite(y).all() for y in runner.run(None, other)):
                yield other
        except Exception:  # an index has left its axis
            continue


def judge(seed):
    model, feeds = generate(seed)
    samples = [feeds, *shuffles(model, feeds, seed)]
    try:
        circuit = onnxsurgeon.compile(model, data=samples)
    except onnxsurgeon.SurgeonError as error:
        return FAULT if "fault of onnxsurgeon" in error.advice else REFUSED, error.message
    except Exception:
        return FAULT, traceback.format_exc(-3)
    try:
        done = circuit.run(samples, witness=True)
    except onnxsurgeon.SurgeonError as error:
        return FAULT, error.message
    if done.refused:
        return FAULT, f"it refuses its own data: {done.refused}"
    for given, got in zip(samples, done.outputs):
        for y, expected in zip(got.values(), session(model).run(None, given), strict=True):
            limit = 0.0101 * np.abs(expected).max() if expected.dtype.kind == "f" else 0
            if (
                y.dtype != expected.dtype
                or (np.abs(y.astype(object) - expected.astype(object)) > limit * np.ones(y.shape)).any()
            ):
                return FAULT, f"{y.tolist()}, not {expected.tolist()}"
    return RIGHT, ""


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    tally = Counter()
    for seed in range(first, first + count):
        outcome, seen = judge(seed)
        tally[outcome] += 1
        if outcome != RIGHT:
            print(seed, outcome, seen, flush=True)
    print(dict(tally))
    sys.exit(FAULT in tally)
