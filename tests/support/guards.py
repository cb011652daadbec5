"""The guards of a rule's function, and which of them turned a node down."""

import ast
import inspect
import types


class Guards(ast.NodeTransformer):
    """A guard is one condition that, with one truth value, leads the function to return None.

    `code` is the function with each guard reported to `met`, which collects those that took that value.
    """

    def __init__(self, function):
        self.all, self.met = set(), set()
        (definition,) = ast.parse(inspect.getsource(function)).body
        definition.decorator_list = []
        self.gives_up_at_end = is_none(definition.body[-1])
        module = ast.fix_missing_locations(ast.Module([self.generic_visit(definition)], []))
        constants = compile(module, inspect.getfile(function), "exec").co_consts
        self.code = next(constant for constant in constants if isinstance(constant, types.CodeType))

    def report(self, text, declines_on, value):
        if bool(value) == declines_on:
            self.met.add(text)
        return value

    def watched(self, test, declines_on):
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return ast.UnaryOp(ast.Not(), self.watched(test.operand, not declines_on))
        if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.Or if declines_on else ast.And):
            return ast.BoolOp(test.op, [self.watched(part, declines_on) for part in test.values])
        text = f"{ast.unparse(test)} is {declines_on}"
        self.all.add(text)
        arguments = [ast.Constant(text), ast.Constant(declines_on), test]
        return ast.Call(ast.Name("report_guard", ast.Load()), arguments, [])

    def visit_FunctionDef(self, inner):
        return inner

    def visit_If(self, branch):
        last = branch.body[-1]
        if is_none(last) or isinstance(last, ast.Continue):
            branch.test = self.watched(branch.test, True)
        elif (branch.orelse and is_none(branch.orelse[-1])) or (
            isinstance(last, ast.Return) and self.gives_up_at_end
        ):
            branch.test = self.watched(branch.test, False)
        return self.generic_visit(branch)

    def visit_Return(self, statement):
        value = statement.value
        if isinstance(value, ast.IfExp) and (is_none(value.body) or is_none(value.orelse)):
            value.test = self.watched(value.test, is_none(value.body))
        elif isinstance(value, ast.BoolOp) and isinstance(value.op, ast.And):
            value.values[:-1] = [self.watched(part, False) for part in value.values[:-1]]
        return statement


def is_none(piece):
    piece = piece.value if isinstance(piece, ast.Return) else piece
    return isinstance(piece, ast.Constant) and piece.value is None
