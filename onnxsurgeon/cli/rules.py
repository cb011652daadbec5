"""What `rules` prints, and the reference page that is made from the same registry."""

import inspect
from collections.abc import Sequence
from pathlib import Path

from onnxsurgeon.cli.terminal import columns, say, section
from onnxsurgeon.engine.rule import Rule
from onnxsurgeon.errors import require_known
from onnxsurgeon.surgery.catalogue import all_rules, built_in

MOST_OPERATORS = 6


def show(name: str | None, files: Sequence[Path]) -> None:
    rules = {rule.name: rule for rule in all_rules(files)}
    if name is None:
        heading = [("rule", "purpose", "safety", "targets", "operators")]
        rows = [(r.name, r.purpose.value, r.safety, _targets(r), _operators(r)) for r in rules.values()]
        for line in columns([*heading, *rows]):
            say(line)
        return
    require_known("rule", [name], rules)
    rule = rules[name]
    section("rule", [f"{name}: {rule.purpose.value}, for {_targets(rule)}"])
    section("matches", [", ".join(rule.operators)])
    section("safety", [_safety(rule)])
    section("why", rule.description.splitlines())
    section("example", inspect.cleandoc(rule.example).splitlines())


def reference_page() -> str:
    lines = [
        "# Rules",
        "",
        "`make docs` writes this page from the rules themselves. `onnxsurgeon rules NAME` shows a rule with its",
        "example, and [writing-rules.md](writing-rules.md) explains the purposes.",
    ]
    for family, rules in built_in().items():
        lines += ["", f"## {family.replace('_', ' ').capitalize()}", ""]
        lines += ["| rule | operators | purpose | targets | what and why | safety |", "| --- " * 6 + "|"]
        for rule in rules:
            why = " ".join(rule.description.split()).replace("*", r"\*")
            cells = f"`{rule.name}`", _operators(rule), rule.purpose.value, _targets(rule), why, _safety(rule)
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _targets(rule: Rule) -> str:
    return "--enable" if rule.opt_in else ", ".join(rule.targets)


def _operators(rule: Rule) -> str:
    names = [name.removeprefix("com.microsoft.").replace("*", "any") for name in rule.operators]
    return ", ".join(names[:MOST_OPERATORS]) + ", ..." * (len(names) > MOST_OPERATORS)


def _safety(rule: Rule) -> str:
    if rule.bound:
        return f"approximate, within {rule.bound:.1%}: {rule.assumes}"
    return f"conditional: {rule.assumes}" if rule.assumes else "exact"
