"""Follows random graphs through `compile` to ezkl's witness, on the graph's own input and on shuffles of it.

python tests/support/random_circuits.py FIRST COUNT
"""

import sys
import traceback
from collections import Counter

import numpy as np
from graph_generator import generate, session
from helpers import least_magnitude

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


def limits(outputs):
    """The error that docs/circuits.md allows in each sample of one output."""
    if outputs[0].dtype.kind != "f":
        return [0] * len(outputs)
    least = least_magnitude(outputs)
    return [0.0101 * max(float(np.abs(y).max()), least) for y in outputs]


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
    for at, column in enumerate(zip(*(session(model).run(None, given) for given in samples))):
        for got, expected, limit in zip(done.outputs, column, limits(column), strict=True):
            y = list(got.values())[at]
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
