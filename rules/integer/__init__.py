"""Rules that keep integer arithmetic exact, although ezkl has only fixed-point numbers."""
