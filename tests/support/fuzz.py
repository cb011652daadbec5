"""Targets for atheris: `python tests/support/fuzz.py expressions|flags|model [libFuzzer's flags]`.

Each returns whether the input was accepted. Anything but our own error is a finding.
"""

import sys
import tempfile
from pathlib import Path

import onnx.parser

import onnxsurgeon
from onnxsurgeon.cli import flags as flag_parsers
from onnxsurgeon.surgery.sizes.expressions import parse

SEED = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
g (float[batch,2] x) => (float[batch,2] y) <float[2,2] w = {1, 2, 3, 4}, bool c = {1}> {
    s = Shape(x)
    h = Gemm<alpha = 0.3>(x, w)
    r = Reshape(h, s)
    t = Transpose<perm = [1, 0]>(r)
    y = If(c) <then_branch = a () => (float[?,?] p) { p = Softmax<axis = 0>(t) }, else_branch = b () => (float[?,?] q) { q = Neg(t) }>
}""").SerializeToString()


def accepts(action, *arguments):
    try:
        action(*arguments)
    except onnxsurgeon.SurgeonError:
        return False
    return True


def expressions(data):
    def use(text):
        expression = parse(text)
        size = expression.evaluate(dict.fromkeys(expression.symbols, 3))
        assert size is None or size >= 0
        if solution := expression.solve(12, {}):
            assert expression.evaluate(dict([solution])) == 12

    return accepts(use, data.decode(errors="replace"))


def flags(data):
    texts = [data.decode(errors="surrogateescape")]
    return (
        sum(accepts(read, texts) for read in (flag_parsers.dims, flag_parsers.shapes, flag_parsers.pins)) > 0
    )


def model(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.onnx").write_bytes(data)
        return accepts(lambda: onnxsurgeon.fix(Path(folder, "model.onnx"), verify=False))


if __name__ == "__main__":
    import atheris

    from onnxsurgeon import limits
    from onnxsurgeon.model.files import load, structure, weights, wire
    from onnxsurgeon.surgery.sizes import expressions as expression_module

    limits.LARGE_BYTES = 12  # so that inputs of a few hundred bytes reach the code that cuts weights out
    for module in (expression_module, flag_parsers, load, structure, weights, wire):
        for function in vars(module).values():
            if getattr(function, "__module__", None) == module.__name__ and hasattr(function, "__code__"):
                atheris.instrument_func(function)
    with tempfile.TemporaryDirectory() as corpus:
        for index, seed in enumerate([SEED, b"floor(W/2 - 1/2) + Min(1, n)", b"a=1x3,(4)"]):
            Path(corpus, str(index)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], globals()[sys.argv[1]])
        atheris.Fuzz()
