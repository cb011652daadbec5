"""Small models and data for the tests of circuits and proofs."""

from helpers import model, normal, with_weights

SMALL_MEMORY = "90MB"


def classifier(seed=0, features=6, hidden=8):
    text = f"""(float[1,{features}] x) => (float[1,3] logits) {{
        inner = Gemm(x, w1, b1)
        active = Tanh(inner)
        logits = MatMul(active, w2)
    }}"""
    weights = {"w1": (features, hidden), "b1": (hidden,), "w2": (hidden, 3)}
    return with_weights(
        model(text), **{name: normal(*shape, seed=seed + 1) for name, shape in weights.items()}
    )


def tagger(entries=300):
    """From token ids, and too large for one part at SMALL_MEMORY."""
    text = """(int64[1,4] input_ids) => (float[1,4,5] logits) {
        rows = Gather(table, input_ids)
        inner = MatMul(rows, w1)
        active = Relu(inner)
        logits = MatMul(active, w2)
    }"""
    return with_weights(
        model(text), table=normal(entries, 16), w1=normal(16, 80, seed=1), w2=normal(80, 5, seed=2)
    )


def rows(count, width=6, seed=0):
    return normal(count, width, seed=seed + 100, scale=1)


def tokens(count, seed=0, entries=300):
    return (abs(normal(count, 4, seed=seed)) * 1000).astype(int) % entries
