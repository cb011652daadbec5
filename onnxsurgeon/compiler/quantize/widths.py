"""How the 62 bits of the interpreter's integers are shared out. Each limit leaves room for the step that follows it."""

# The most bits that a requantized tensor may have. A product with weights then still has 12 bits for each weight.
QUANTIZED = 48

# A result wider than this is computed again from requantized operands, which leaves room to add up many of them.
EXACT_RESULT = 52

# The same limit for a tensor whose values span many decades, where every bit is needed at the small end.
EXACT_RESULT_OVER_DECADES = 60

# While a result is still too wide, its operands are cut to these widths in turn. Two of the first just fit a product.
CUT_OPERANDS = (29, 24, 18, 12)

# Terms that are brought to one scale for a sum may take this many bits. A term that is smaller still is rounded away.
ALIGNED_TERM = 56

# A tensor whose scales lie too far apart to be aligned is first cut to this many bits, so that a factor as wide fits.
UNALIGNED = 28

# The sums of a linear layer before they are rounded, and the argument of a square root.
LINEAR_SUM = RADICAND = 60

# A divisor and its quotient together. The dividend has a few bits more, for its sign and its zero point.
DIVISOR_AND_QUOTIENT = 57

# A forest's total of votes, for which float32's rounding is repeated.
VOTES = 38

# A norm's row times the reciprocal of its length, with its zero point, before it is rounded.
NORMALIZED = 61
