"""The flags that `fix` and `compile` share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Annotated

from typer import Option

from onnxsurgeon.cli import flags
from onnxsurgeon.cli.arguments import RuleFiles, Target
from onnxsurgeon.cli.shared_flags import Command, with_flags
from onnxsurgeon.options import Options

Chosen = Callable[[Sequence[str]], Options]  # given the model's outputs, whose names may hold commas


def _options(
    output_names: Sequence[str],
    batch: Annotated[int | None, Option(metavar="N", help="The batch size, which is 1 by default.")] = None,
    seq: Annotated[int | None, Option(metavar="N", help="The number of new tokens.")] = None,
    past: Annotated[
        int | None, Option(metavar="N", help="The number of cached tokens, which may be 0.")
    ] = None,
    encoder_seq: Annotated[
        int | None, Option(metavar="N", help="The length of the encoder's output that a decoder reads.")
    ] = None,
    dim: Annotated[
        list[str] | None,
        Option(metavar="NAME=N", help="Give a size to the dimension of this name. May be repeated."),
    ] = None,
    shape: Annotated[
        list[str] | None,
        Option(metavar="INPUT=1x3x16x16", help="Set the shape of one input. May be repeated."),
    ] = None,
    pin: Annotated[
        list[str] | None, Option(metavar="INPUT=VALUE", help="Make an input a constant. May be repeated.")
    ] = None,
    outputs: Annotated[
        list[str] | None, Option(metavar="A,B", help="Keep these outputs, in this order.")
    ] = None,
    target: Target = "ezkl",
    last_token: Annotated[
        bool, Option("--last-token", help="Compute logits for the last position only.")
    ] = False,
    embeddings_outside: Annotated[
        bool,
        Option(
            "--embeddings-outside", help="Take embedding rows in place of ids; the lookup is then not proved."
        ),
    ] = False,
    resize: Annotated[
        bool, Option("--resize", help="Let --shape change a size that the file has baked in.")
    ] = False,
    exact: Annotated[
        bool,
        Option(
            "--exact",
            help="Use no rule that approximates an operator, as GELU's erf form does its tanh form.",
        ),
    ] = False,
    simplify: Annotated[
        bool, Option("--simplify", help="Run onnx-simplifier before the rules. Needs the extra `simplify`.")
    ] = False,
    skip: Annotated[
        list[str] | None, Option(metavar="RULE", help="Leave a rule out. May be repeated.")
    ] = None,
    enable: Annotated[
        list[str] | None, Option(metavar="RULE", help="Add an opt-in rule. May be repeated.")
    ] = None,
    rules: RuleFiles = None,
) -> Options:
    return Options(
        batch=batch,
        seq=seq,
        past=past,
        encoder_seq=encoder_seq,
        dim=flags.dims(dim or ()),
        shape=flags.shapes(shape or ()),
        pin=flags.pins(pin or ()),
        outputs=flags.names(outputs or (), output_names),
        target=target,
        last_token=last_token,
        embeddings_outside=embeddings_outside,
        resize=resize,
        exact=exact,
        simplify=simplify,
        skip=flags.names(skip or ()),
        enable=flags.names(enable or ()),
        rules=rules or (),
    )


def with_surgery_flags(command: Command) -> Command:
    """Put these flags in place of the command's parameter `chosen`."""
    _, *shared = inspect.signature(_options).parameters.values()
    return with_flags(command, "chosen", shared, lambda **own: functools.partial(_options, **own))
