"""The settings of the property tests, which draw the same examples on every run."""

from hypothesis import settings

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)
