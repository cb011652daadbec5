"""Poseidon against published test vectors, and the gates against Poseidon."""

import numpy as np
import pytest

from onnxsurgeon import poseidon
from onnxsurgeon.compiler.constraints.checker import Unsound, check
from onnxsurgeon.compiler.constraints.gates import solve
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.partition.planner import plan
from onnxsurgeon.encoding import WHOLE_NUMBERS
from onnxsurgeon.field import FIELD


def test_the_permutation_gives_the_vector_of_the_reference_implementation():
    """The vector is poseidonperm_x5_254_3, which the authors publish with their code."""
    assert poseidon.permute([0, 1, 2]) == [
        0x115CC0F5E7D690413DF64C6B9662E9CF2A3617F2743245519E19607A4417189A,
        0x0FCA49B798923AB0239DE1C9E7A4A9A2210312B6A2F616D18B5A87F9B628AE29,
        0x0E7AE82E40091E63CBD4F16A6D16310B3729D4B6E138FCF54110E2867045A30C,
    ]


def test_two_elements_hash_as_in_circomlib():
    assert poseidon.sponge([1, 2]) == (
        7853200120776062878684798364095072458815029376092732009249414926327459813530
    )
    assert poseidon.sponge([3, 4]) == (
        14763215145315200506921711489642608356394854266165572616578112107564877678998
    )


def part_that_commits(count, lane_bits, peak):
    builder = ProgramBuilder()
    x = builder.input((count,), -peak, peak - 1, WHOLE_NUMBERS)
    (part,) = plan(builder.program([x], [builder.sum(x)], [], {lane_bits: x}), limb=9, memory=1e9).parts
    return part


@pytest.mark.parametrize(("count", "lane_bits"), [(1, 33), (8, 33), (130, 63)])
def test_the_gates_give_the_same_digests(count, lane_bits):
    part, runs = part_that_commits(count, lane_bits, 2**20), poseidon.chunks(count, lane_bits)
    values = np.random.default_rng(0).integers(-(2**20), 2**20, count)
    blinders = [FIELD - 1 - at for at in range(len(runs))]
    check(part.wiring, part.constants(), part.ranges)
    given = {"constant": part.constants(), "secret": values, "blinder": np.array(blinders, object)}
    found = solve(part.wiring, given)[part.wiring.digests] % FIELD
    assert found.tolist() == [
        poseidon.digest(values[run].tolist(), lane_bits, blinder) for run, blinder in zip(runs, blinders)
    ]


def test_the_checker_refuses_a_record_whose_integers_could_spill_into_the_next_lane():
    part = part_that_commits(4, lane_bits=20, peak=2**20)
    with pytest.raises(Unsound, match="could leave the range"):
        check(part.wiring, part.constants(), part.ranges)
