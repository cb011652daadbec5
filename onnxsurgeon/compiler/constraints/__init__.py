"""Gates, gadgets, the independent checker, and the cost model."""
