"""Bounds on the work that a file or a flag can cause. docs/limits.md explains each."""

KIB, MIB, GIB = 2**10, 2**20, 2**30

LARGE_BYTES = 64 * KIB  # a larger constant stays on disk, or uncomputed, until it is written
FOLD_BYTES = 1 * MIB  # folding stores no more than this beyond the constants that it replaces
FOLD_TOTAL_BYTES = 256 * MIB  # nor more than this over the whole model
COMPUTE_BYTES = 256 * MIB  # the largest constant that is ever computed
COMPUTE_TOTAL_BYTES = 4 * GIB  # all that is computed for any one constant
FILE_BYTES = 2 * GIB - 1  # protobuf's own limit on one message

DIMENSION = 2**24
TENSOR_ELEMENTS = 2**32
INPUT_ELEMENTS = 2**28
RANK = 32
NODES = 100_000  # after functions are inlined and loops unrolled
LOOP_TRIPS = 4096
NESTING = 24  # of subgraphs, and of function calls
EXPRESSION_CHARACTERS = 512

PROOF_BYTES = 256 * 10**6  # of a proof, and of a verifier's key
WEIGHT_BYTES = 4 * 10**9  # of the public weights that follow a key's JSON
FOLDED_BYTES = 64 * 10**9  # of all the matrices that a verifier folds, of which many parts may share one
CHALLENGE_ELEMENTS = 2**19  # of one challenge; see proving/challenges.py
CONTEXT_CHARACTERS = 4096
PARTS = 100_000
PUBLIC_ELEMENTS = 2**24  # of a circuit's outputs and public inputs together
LOGROWS = 26
COLUMNS = 4096  # of one part
PART_CELLS = 2**24  # ezkl reads a Gather's positions as float32, which rounds larger whole numbers
