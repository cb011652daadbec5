"""Writes the pages that are made from the source; `make docs` runs it."""

from pathlib import Path

from onnxsurgeon.backends.messages import MEANINGS
from onnxsurgeon.cli.rules import operators_text, safety_text, targets_text
from onnxsurgeon.surgery.catalogue import built_in


def rules_page() -> str:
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
            cells = (
                f"`{rule.name}`",
                operators_text(rule),
                rule.purpose.value,
                targets_text(rule),
                why,
                safety_text(rule),
            )
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def errors_page() -> str:
    rows = "".join(
        f"| `{m.message}` | {m.cause[0].upper()}{m.cause[1:]}. | {m.cure[0].upper()}{m.cure[1:]}. |\n"
        for m in MEANINGS
    )
    return f"""# ezkl's and tract's messages

`onnxsurgeon check MODEL` runs the backends, finds the node and prints the cause from this table, which
`make docs` writes. ezkl's Python API often raises only a general error and gives the cause to Python's
`logging`; call `logging.basicConfig()` to see it.

| the message contains | cause | cure |
| --- | --- | --- |
{rows}
A wrong result comes with no message, and passes `mock`. `onnxsurgeon check MODEL --witness` finds it.
"""


PAGES = {"rules.md": rules_page, "errors.md": errors_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page())
