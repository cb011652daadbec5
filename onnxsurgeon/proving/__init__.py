"""Circuit folders, keys, proofs, and the prover and the verifier that work with them.

A circuit is cut into *parts*, and ezkl makes one halo2 proof for each. Parts with the same wiring have the same
*template*, and share its proving key and verifying key. So the weights cannot be built into those keys. They
enter a part as inputs, as everything else does.

Every input of a part is a *committed column*: a vector of field elements whose KZG commitment stands,
unblinded, at the start of the part's proof. The columns come in this order:

    constants   The weights and tables. The verifier's key lists commitments to them, with other salts.
    received    Values that an earlier part computed.
    sent        Values that later parts need.
    hidden      The model's secret input and the hints.
    noise       The indices of the random lookups that hide the real ones.
    challenges  Random vectors that are drawn from the commitments above, and the public weights folded with them.

A *link* is a column that one part sends and other parts receive. All of them commit to the same vector, so the
same commitment appears in each of their proofs, and the verifier compares those bytes. Commitments are binding,
so that shows that the parts agree on the values, which the verifier never sees.

A *salt* is a random field element at the end of a column, which no gate reads. Without salts, anyone could test
a guess of a secret column against its unblinded commitment. The constants have theirs at the start.

Where to read:

    verifier, formats, settings, ceremony, ports    All that a verifier runs. None of it imports the compiler.
    blinding, commitments, challenges, claim        Secret weights, contexts, records and challenges, and the claim in words.
    prover, tasks, artifacts, checkpoint, srs       Making keys and proofs.
    checksums, locks                                Noticing damage to the keys, and sharing them between processes.
    workers, queues, forecast                       Where the parts are proved, and how long that will take.
    writing, equivalence, folder, arrays            Checking a new circuit, storing it, and opening it again.
    solidity, calldata, one_part                    The verifier as a contract.

docs/security.md gives the whole argument, and docs/formats.md describes the files.
"""
