"""Checks that an integer program is well formed, without running it. Its time is linear in the program's size.

`ProgramBuilder.program` calls `verify`, so it runs after lowering and after every pass. It also runs when a program is
read from a circuit folder. It cannot tell whether asserted bounds are true: the interpreter tests those.
"""

from onnxsurgeon.compiler.ir.operations import CHECKED, can_be_challenged, expect, rules_of
from onnxsurgeon.compiler.ir.program import FREE, Program, Tensor, TooWide, require_fit
from onnxsurgeon.errors import SurgeonError

MOST_BITS = 252  # No gadget can be laid out for more.


class InvalidProgram(SurgeonError):
    """A program breaks the rules of the IR. This is no CannotFix, which the search for a precision would pass over."""

    def __init__(self, cause: str) -> None:
        advice = "This is a fault of onnxsurgeon; please report it."
        super().__init__(f"the integer program is invalid: {cause}.", advice)
        self.cause = cause


def verify(program: Program) -> Program:
    """Return the program if it is well formed. Otherwise raise InvalidProgram, with the first rule that it breaks."""
    defined: set[Tensor] = set()
    for number, y in enumerate(program.tensors):
        try:
            _verify_tensor(y, defined)
        except (ValueError, TooWide) as error:
            raise InvalidProgram(f"in %{number} ({y.op}, from {y.origin or 'a pass'}), {error}") from error
        defined.add(y)
    inputs = {x for x in defined if x.op == "input"}
    if set(program.inputs) != inputs or len(program.inputs) != len(inputs):
        raise InvalidProgram("the list of inputs does not hold each input tensor once")
    if not all(y in defined and y.op != "sums" for y in program.results):
        raise InvalidProgram("an output is not among the tensors, or holds packed sums")
    return program


def _verify_tensor(y: Tensor, defined: set[Tensor]) -> None:
    rules = rules_of(y)
    expect(y not in defined, "it is listed twice")
    expect(defined.issuperset(y.operands), "an operand does not come before it")
    expect(len(y.operands) == rules.arity, "it has the wrong number of operands")
    expect(y.op == "shift" or all(x.op != "sums" for x in y.operands), "it reads packed sums")
    expect(can_be_challenged(y) if y.is_challenged else y.op != "affine", "it cannot be proved in that way")
    expect(y.shift >= 0, "its shift is negative")
    expect(0 <= y.least_bits <= MOST_BITS, "it is laid out for an impossible number of bits")
    expect(y.shape == rules.shape(y), "its shape does not follow from its operands")
    require_fit(y.peak)
    low, high = rules.bounds(y)
    if y.op in (*FREE, *CHECKED):
        expect(y.low <= low <= high <= y.high, "its bounds are not those of its operation")
    else:  # tighter bounds are an assertion, which must at least leave some possible value
        expect(max(low, y.low) <= min(high, y.high), "its bounds contradict those of its operands")
