"""Measures what onnx-simplifier costs `fix`, in rows and in time. docs/cost.md has the results.

python benchmarks/simplifier_cost.py rows                 # on every example model
python benchmarks/simplifier_cost.py time bert gpt2       # each variant in a fresh process, with verification
"""

import subprocess
import sys
from contextlib import ExitStack
from unittest import mock

import psutil
from example_models import OPTIONS, path_of

import onnxsurgeon
from onnxsurgeon.model.graph.builder import Pool
from onnxsurgeon.surgery import passes
from onnxsurgeon.surgery.engine import rewrite
from onnxsurgeon.surgery.simplifier import run_onnxsim

# "in place" calls onnx-simplifier wherever `fix` calls its own clean-up: after every sweep of the rules.
VARIANTS = "default", "--simplify", "in place"
MOST_CALLS = 40  # With more, onnx-simplifier and the rules are undoing each other's work.


def rows(name: str, variant: str, verify: bool = False) -> str:
    calls = 0

    def in_place(graph):
        nonlocal calls
        if (calls := calls + 1) > MOST_CALLS:
            raise TimeoutError
        run_onnxsim(graph, Pool())

    with ExitStack() as stack:
        for module in (passes, rewrite) if variant == "in place" else ():
            stack.enter_context(mock.patch.object(module, "simplify", in_place))
        try:
            fixed = onnxsurgeon.fix(
                path_of(name), verify=verify, simplify=variant == "--simplify", **OPTIONS[name]
            )
        except TimeoutError:
            return "does not settle"
        except onnxsurgeon.CannotFix:
            return "refused"
    return f"{fixed.report.rows.after_cost_rules:,}"


def cpu_seconds() -> float:
    """Of this process since it started, and of all its workers."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [own, *own.children(recursive=True)])


def seconds(name: str, variant: str) -> str:
    return subprocess.check_output([sys.executable, __file__, "once", name, variant], text=True).strip()


if __name__ == "__main__":
    what, *words = sys.argv[1:]
    if what == "once":
        outcome = rows(*words, verify=True)
        print(f"{cpu_seconds():.1f}" if outcome[0].isdigit() else outcome)
    else:
        measure = {"rows": rows, "time": seconds}[what]
        for name in words or sorted(OPTIONS):
            print(f"| {name} | {' | '.join(measure(name, variant) for variant in VARIANTS)} |", flush=True)
