"""Rules for the general operators on tensors: arithmetic, reductions, indexing and layout."""
