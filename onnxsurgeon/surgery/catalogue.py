"""Finds the rules, ours and the user's, and picks those that apply."""

import functools
import importlib
import pkgutil
import runpy
from collections.abc import Iterable, Sequence
from pathlib import Path

from onnxsurgeon.errors import BadInput, require_known
from onnxsurgeon.options import Options
from onnxsurgeon.surgery.engine.rule import Purpose, Rule

PACKAGE = "onnxsurgeon.rules"


@functools.cache
def built_in() -> dict[str, list[Rule]]:
    """Return the built-in rules of each family, in the order in which they are tried.

    The families are sorted by their own names, so moving one to another group changes no result.
    """
    families = sorted(
        (family, path) for _, group in _modules_in(PACKAGE) for family, path in _modules_in(group)
    )
    return {family: _rules_in(vars(importlib.import_module(path)).values()) for family, path in families}


def _modules_in(package: str) -> list[tuple[str, str]]:
    """List the short and the full name of each module in a package, except those that hold only helpers."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return [(x.name, f"{package}.{x.name}") for x in modules if not x.name.startswith("_")]


def all_rules(files: Sequence[Path] = ()) -> list[Rule]:
    """Return the rules in these files and the built-in ones.

    The user's come first, so that they see a node before ours change it.
    """
    rules: dict[str, Rule] = {}
    for found in [*map(_from_file, files), *built_in().values()]:
        for rule in found:
            if rules.setdefault(rule.name, rule) is not rule:
                raise BadInput(f"two rules are named {rule.name}.", "Rename yours.")
    return list(rules.values())


def select(options: Options) -> tuple[list[Rule], list[Rule]]:
    """Return the rules to apply, and those that the user has turned off although the target needs them."""
    rules = all_rules(options.rules)
    require_known("rule", [*options.skip, *options.enable], [rule.name for rule in rules])
    offered = [r for r in rules if r.name in options.enable or (options.target in r.targets and not r.opt_in)]
    off = [rule for rule in offered if rule.name in options.skip or (options.exact and rule.bound)]
    return [rule for rule in offered if rule not in off], [rule for rule in off if is_indispensable(rule)]


def is_indispensable(rule: Rule) -> bool:
    """Tell whether a model must be refused if this rule would fire but is skipped.

    That is known only of built-in rules. An approximate rule does not count: without it, the node that it
    would have replaced is refused by itself.
    """
    return rule.purpose is Purpose.NEEDED and not rule.bound and rule in all_rules()


def _from_file(path: Path) -> list[Rule]:
    try:
        rules = _rules_in(runpy.run_path(str(path), run_name=path.stem).values())
    except Exception as error:  # the user's code can raise anything
        raise BadInput(
            f"the rule file {path} does not load: {type(error).__name__}: {error}",
            "See docs/writing-rules.md.",
        ) from error
    if not rules:
        raise BadInput(f"{path} defines no rule.", "Decorate a function with onnxsurgeon.rulekit.rule.")
    return rules


def _rules_in(objects: Iterable[object]) -> list[Rule]:
    return [item for item in objects if isinstance(item, Rule)]
