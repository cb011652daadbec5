"""Valid inputs for a model, and the checks that a result must pass on them."""
