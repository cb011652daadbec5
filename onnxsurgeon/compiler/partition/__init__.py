"""Splits an integer program into parts that each fit in a worker's memory. Start reading at `planner.plan`."""
