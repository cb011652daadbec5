"""Says in words what the proofs of a key show, and what they keep secret."""

from collections.abc import Iterator, Sequence

from onnxsurgeon.errors import listed
from onnxsurgeon.proving.formats import Key, Port, Terms
from onnxsurgeon.reveals import Reveal


def claim(key: Key) -> list[str]:
    """Return the claim of a key's proofs, as sentences."""
    return sentences(key.terms, key.public_inputs, key.embeddings_outside)


def sentences(
    terms: Terms | None, public_inputs: Sequence[Port], embeddings_outside: Sequence[str]
) -> list[str]:
    """Return the same from its pieces, which a circuit has before it has a key."""
    hides_input = terms.hides_input if terms else not public_inputs
    given = "a secret input that the prover knows" if hides_input else "these inputs"
    if hides_input and public_inputs:
        given = f"an input that the prover knows, of which it shows {listed(x.name for x in public_inputs)}"
    rows = listed(embeddings_outside)
    unproved = rows and f"; nothing shows that the rows of {rows} belong to any tokens"
    outputs = "these results" if terms and terms.reveals else "these outputs"
    first = f"The model with this digest gives exactly {outputs} for {given}{unproved}."
    if terms is None:
        return [
            first,
            "The key is of format version 1, so its proofs have no context and do not hide the weights.",
        ]
    return [first, *map(_meaning, terms.reveals), *_ties(terms), *_secrets(terms, bool(public_inputs))]


def _meaning(reveal: Reveal) -> str:
    if reveal.relation:
        return f"It shows whether {reveal.name}."
    return f"It shows the label that the model's {reveal.output} gives."


def _ties(terms: Terms) -> Iterator[str]:
    if terms.record:
        yield "The input is the very record behind the commitment."
    else:
        yield "Nothing ties the input to real data."


def _secrets(terms: Terms, shows_some_input: bool) -> Iterator[str]:
    hidden = {
        "the rest of the input" if shows_some_input else "the input": terms.hides_input,
        "all else that the model outputs": bool(terms.reveals),
        "the weights": not terms.public_weights,
    }
    if kept := [what for what, is_hidden in hidden.items() if is_hidden]:
        yield f"It keeps secret {', '.join(kept[:-1])}{' and ' if kept[1:] else ''}{kept[-1]}."
    if terms.public_weights:
        yield "It does not hide the weights."
