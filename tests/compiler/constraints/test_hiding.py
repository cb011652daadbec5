"""What a proof reveals of its lookups, and the noise that hides it. docs/security.md gives the argument."""

import itertools
import math
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyrevm
import pytest
from helpers import refusal
from plans import committed

from onnxsurgeon.backends import evm, prover
from onnxsurgeon.backends import parts as backend
from onnxsurgeon.backends.child import BackendFailure, call
from onnxsurgeon.backends.columns import usable_rows
from onnxsurgeon.compiler.constraints.checker import Unsound, check
from onnxsurgeon.compiler.constraints.emit import emit
from onnxsurgeon.compiler.constraints.gates import Gate, Wiring, solve
from onnxsurgeon.compiler.constraints.layout import GateCounts
from onnxsurgeon.compiler.constraints.noise import (
    PER_COLUMN,
    SHORTEST_TABLE,
    noise_places,
    noise_reads_secrets,
)
from onnxsurgeon.compiler.constraints.readback import require_same
from onnxsurgeon.compiler.ir.builder import ProgramBuilder
from onnxsurgeon.compiler.partition.planner import plan
from onnxsurgeon.encoding import Encoding
from onnxsurgeon.field import FIELD
from onnxsurgeon.proving.artifacts import CircuitArtifacts, TemplateFiles
from onnxsurgeon.proving.ports import as_field, from_field

LOGROWS = 10
ROWS, USABLE = 2**LOGROWS, usable_rows(LOGROWS)
OMEGA = pow(7, (FIELD - 1) // ROWS, FIELD)  # the root of unity whose powers number the rows
DEGREE = 6  # of the constraints of a part with lookups


def lookups_alone(table_kind, count):
    """A part that looks `count` secret indices up in one table, and publishes two results."""
    table = Gate(table_kind, (), 0, (SHORTEST_TABLE,))
    indices = Gate("secret", (), table.run.stop, (count,))
    found = Gate("lookup", (table.cells, indices.cells), indices.run.stop, (count,))
    constants, hidden = ([table.cells], []) if table_kind == "constant" else ([], [table.cells])
    gates, none = [table, indices, found], found.cells[:0]
    wiring = Wiring(gates, constants, [], [], [*hidden, indices.cells], none, found.cells[:2])
    return wiring, GateCounts.of(wiring).layouts(LOGROWS, len(wiring.columns), 0)[0]


def template_files(folder, wiring, layout, srs=b""):
    artifacts = CircuitArtifacts(
        "part", emit(wiring, layout, 0).SerializeToString(), b"", b"", wiring, layout, 0, srs
    )
    files = TemplateFiles(folder, artifacts.name, srs)
    call(files.set_up if srs else files.compile, artifacts)
    return files


def keccak(content):
    """hashlib lacks Ethereum's Keccak, so this calls a contract that returns the hash of its calldata."""
    machine, address = pyrevm.EVM(), "0x" + "11" * 20
    machine.insert_account_info(
        address, pyrevm.AccountInfo(code=bytes.fromhex("3660006000373660002060005260206000f3"))
    )
    return bytes(machine.message_call("0x" + "22" * 20, address, content))


def challenges(files, layout, public, proof):
    """Replay the transcript to get theta, beta and x. Each challenge follows a run of commitments in the proof."""
    source = call(
        evm.verifier_source,
        files.verifying.read_bytes(),
        files.settings.read_text(),
        files.srs.read_bytes(),
        False,
    )
    state = bytes.fromhex(re.search(r"0x(\w{64})\) // vk_digest", source)[1])
    state += b"".join(bytes.fromhex(element)[::-1] for element in public)
    advice, arguments = layout.commitments + 3 * layout.blocks + 3, layout.blocks
    permutations = math.ceil((advice + 2) / (DEGREE - 2))
    runs = {
        "theta": advice,
        "beta": arguments,
        "gamma": 0,
        "y": permutations + arguments + 1,
        "x": DEGREE - 1,
    }
    found = {}
    for name, count in runs.items():
        points, proof = proof[: 64 * count], proof[64 * count :]
        state = keccak(state + (points or b"\x01"))
        found[name] = int.from_bytes(state) % FIELD
    return found["theta"], found["beta"], found["x"]


def evaluated(values, x):
    """At x, the polynomial that has these values in its first rows and 0 in the others."""
    roots = [pow(OMEGA, row, FIELD) for row in range(len(values))]
    total = sum(value * root * pow(x - root, -1, FIELD) for value, root in zip(values, roots))
    return total * (pow(x, ROWS, FIELD) - 1) * pow(ROWS, -1, FIELD) % FIELD


def unblinded(indices, table, theta, beta, x):
    """The running sum at x and at the next row, and the counts at x, for a column that holds these lookups."""
    entries = [theta**3 + at * theta**2 + int(value) * theta for at, value in enumerate(table)]
    read = [entries[at] for at in indices] + [0] * (USABLE - len(indices))
    entries += [0] * (USABLE - len(entries))
    counted = Counter(indices) + Counter({USABLE - 1: USABLE - len(indices)})  # idle rows read an idle entry
    counts = [counted[row] for row in range(USABLE)]
    steps = (
        pow(beta + f, -1, FIELD) - m * pow(beta + t, -1, FIELD) for f, m, t in zip(read, counts, entries)
    )
    sums = list(itertools.accumulate(steps, initial=0))
    return evaluated(sums, x), evaluated(sums, x * OMEGA), evaluated(counts, x)


def test_ezkl_leaves_the_counts_unblinded_and_blinds_all_running_sums_alike(tmp_path):
    """These are the facts about ezkl from which the amount of noise is worked out."""
    wiring, layout = lookups_alone("constant", 1000)
    call(prover.run, "gen_srs", str(srs := tmp_path / "srs"), LOGROWS)
    files = template_files(tmp_path, wiring, layout, srs.read_bytes())
    rng = np.random.default_rng(0)
    table, real, noise = (
        rng.integers(SHORTEST_TABLE, size=size) for size in (SHORTEST_TABLE, 1000, layout.noise)
    )
    columns = [as_field(column.tolist()) for column in (table, real, noise)]
    public = call(backend.outputs, files.compiled, columns)
    proof = call(backend.prove, files.compiled, columns, public, files.proving, files.srs)

    # A proof ends with three evaluations for each of its two lookup arguments, and then two points.
    words = [int.from_bytes(proof[at : at + 32]) for at in range(0, len(proof), 32)]
    shown = words[-10:-7], words[-7:-4]
    indices = np.insert(real, noise_places(SHORTEST_TABLE, 1000, USABLE, 1), noise).tolist()
    drawn = challenges(files, layout, public, proof)
    expected = [unblinded(own, table, *drawn) for own in (indices[:USABLE], indices[USABLE:])]
    first, second = ([(a - b) % FIELD for a, b in zip(*pair)] for pair in zip(shown, expected))
    assert first == second
    assert [blinding != 0 for blinding in first] == [True, True, False]


def test_the_noise_leaves_128_bits_beyond_what_the_evaluations_can_reveal():
    sequences = SHORTEST_TABLE**PER_COLUMN
    assert sequences // math.factorial(PER_COLUMN) > FIELD << 128
    assert sequences > FIELD**3 << 128


def test_a_part_whose_noise_would_read_secret_entries_is_not_written():
    wiring, layout = lookups_alone("secret", 5)
    assert "would read secret entries" in refusal(Unsound, require_same, wiring, emit(wiring, layout, 0))


@pytest.mark.parametrize("entries", [3, 600])
def test_a_secret_table_is_padded_with_constants_that_no_real_index_reaches(entries, tmp_path):
    ints, plain = ProgramBuilder(), Encoding(np.array(1.0), np.array(0))
    table, index = ints.input((entries,), 5, 1028, plain), ints.input((2,), -512, 1535, plain)
    (part,) = plan(ints.program([table, index], [ints.lookup(table, index)], []), limb=9, memory=1e9).parts
    wiring, values = part.wiring, np.arange(entries) + 7
    assert not noise_reads_secrets(wiring)
    facts = check(wiring, part.constants(), part.ranges)
    indices = facts[wiring.cells_of("secret")[-2:]]
    assert (set(indices.low), set(indices.high)) == ({0}, {entries - 1})
    assert set(facts.low[wiring.published]) == {5}
    files = template_files(tmp_path, wiring, part.layout)

    def published(position):
        """A prover who is given an index outside the table still fills every hint for it."""
        gates = [gate for gate in wiring.gates if gate.kind != "lookup"]
        cells = np.zeros(wiring.cell_count, object)
        partial = replace(wiring, gates=gates)
        known = solve(partial, {"constant": part.constants(), "secret": np.append(values, [0, position])})
        cells[: len(known)] = known
        public = call(backend.outputs, files.compiled, committed(wiring, part.layout, cells), mock=True)
        return from_field(map(bytes.fromhex, public))[-2:].tolist()

    assert published(entries - 1) == [7, entries + 6]
    for outside in (-1, -512, entries):
        refusal(BackendFailure, published, outside)
