"""Lists everything public. `python tests/support/public_interface.py` prints the list that a release stores in released/."""

import dataclasses
import inspect
import json

import typer
from example_models import path_of
from helpers import ROOT, cli

import onnxsurgeon
from onnxsurgeon import rulekit
from onnxsurgeon.cli.app import app


def public_interface():
    return sorted({*python_names(), *flags(), *rule_names(), *json_fields()})


def python_names():
    for module in (onnxsurgeon, rulekit):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    yield from described("Rule", type(rulekit.rule("Neg", example="")(abs)))
    yield from (
        f"exit {kind.__name__} {kind.exit_code}"
        for kind in (onnxsurgeon.BadInput, onnxsurgeon.CannotFix, onnxsurgeon.Rejected)
    )


def described(name, item):
    yield name
    if not getattr(item, "__module__", "").startswith("onnxsurgeon"):
        return
    if inspect.isclass(item):
        fields = [field.name for field in dataclasses.fields(item)] if dataclasses.is_dataclass(item) else []
        for member in [*fields, *vars(item)]:
            if not member.startswith("_"):
                yield from described(f"{name}.{member}", getattr(item, member, None))
    elif inspect.isfunction(item):
        for place, parameter in enumerate(inspect.signature(item).parameters.values()):
            position = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}: "
            default = "" if parameter.default is parameter.empty else " is optional"
            yield f"{name}({position}{parameter.name}{default})"


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"onnxsurgeon {name} {flag}" for parameter in command.params for flag in parameter.opts)


def rule_names():
    return (f"rule {line.split()[0]}" for line in cli("rules").stdout.splitlines()[1:])


def json_fields():
    def keys(prefix, content):
        for key, value in content.items():
            yield f"{prefix}.{key}"
            first = value[0] if isinstance(value, list) and value else value
            if isinstance(first, dict) and key not in ("versions", "operators", "by_operator", "by_layer"):
                yield from keys(f"{prefix}.{key}", first)

    yield from keys("report", json.loads(onnxsurgeon.fix(path_of("bert"), seq=2).report.to_json()))
    yield from keys("inspect", json.loads(cli("inspect", path_of("bert-static-1x8"), "--json").stdout))
    yield from keys("check", json.loads(cli("check", path_of("bert"), "--json", code=1).stdout))
    stored = ROOT / "tests" / "released" / "0.2.0"
    run = (
        "run",
        stored / "circuit",
        "--data",
        stored / "data.json",
        "--against",
        stored / "model.onnx",
        "--json",
    )
    yield from keys("run", json.loads(cli(*run).stdout))
    verify = (
        "verify",
        stored / "proof.json",
        "--key",
        stored / "circuit" / "verifier.key",
        "--trial-srs",
        "--json",
    )
    yield from keys("verify", json.loads(cli(*verify).stdout))


if __name__ == "__main__":
    print("\n".join(public_interface()))
