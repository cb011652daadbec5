"""The `rules` command. docs/rules.md describes the rules in the same words."""

import inspect
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from onnxsurgeon.cli.arguments import RuleFiles
from onnxsurgeon.cli.terminal import columns, say, section
from onnxsurgeon.errors import require_known

if TYPE_CHECKING:
    from onnxsurgeon.surgery.engine.rule import Rule

MOST_OPERATORS = 6


def list_rules(
    name: Annotated[
        str | None, Argument(metavar="[NAME]", help="Describe this rule.", show_default=False)
    ] = None,
    files: RuleFiles = None,
) -> None:
    """List the rules, or describe one.

    \b
    Examples:
      onnxsurgeon rules
      onnxsurgeon rules masked-softmax
      onnxsurgeon rules --rules my_rules.py
    """
    from onnxsurgeon.surgery.catalogue import all_rules

    rules = {rule.name: rule for rule in all_rules(files or ())}
    if name is None:
        heading = [("rule", "purpose", "safety", "targets", "operators")]
        rows = [
            (r.name, r.purpose.value, r.safety, targets_text(r), operators_text(r)) for r in rules.values()
        ]
        for line in columns([*heading, *rows]):
            say(line)
        return
    require_known("rule", [name], rules)
    rule = rules[name]
    section("rule", [f"{name}: {rule.purpose.value}, for {targets_text(rule)}"])
    section("matches", [", ".join(rule.operators)])
    section("safety", [safety_text(rule)])
    section("why", rule.description.splitlines())
    section("example", inspect.cleandoc(rule.example).splitlines())


def targets_text(rule: "Rule") -> str:
    """Name the targets for which the rule runs, or the flag that it needs."""
    return "--enable" if rule.opt_in else ", ".join(rule.targets)


def operators_text(rule: "Rule") -> str:
    """List the first few operators that the rule matches."""
    names = [name.removeprefix("com.microsoft.").replace("*", "any") for name in rule.operators]
    return ", ".join(names[:MOST_OPERATORS]) + (", ..." if len(names) > MOST_OPERATORS else "")


def safety_text(rule: "Rule") -> str:
    """Say whether the rule is exact, conditional or approximate, and on what terms."""
    if rule.bound:
        return f"approximate, within {rule.bound:.1%}: {rule.assumes}"
    conditions = [f"the circuit checks that {rule.checks}" if rule.checks else "", rule.assumes]
    return f"conditional: {'; '.join(filter(None, conditions))}" if any(conditions) else "exact"
