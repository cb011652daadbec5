"""What ezkl makes of a static graph: what it accepts, at which scale and in how many rows."""
