"""How many cells fit into one of ezkl's columns. The compiler plans by this, and the verifier checks keys by it."""

RESERVED_ROWS = 6  # halo2 keeps the end of each column for blinding


def usable_rows(logrows: int) -> int:
    """Return the rows of a column that gates and tables can use."""
    return int(2**logrows - RESERVED_ROWS)


def longest_column(logrows: int) -> int:
    """Return the most cells that a committed input may have.

    ezkl gives a longer input a second column, which would move the commitments that follow it in a proof.
    """
    return usable_rows(logrows) - 2
