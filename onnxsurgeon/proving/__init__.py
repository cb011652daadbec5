"""Circuit folders, keys and proofs. Verifying loads nothing that builds a model."""
