"""Rules that keep a dishonest prover from forging a result under ezkl's default settings."""
