"""The commands that wrap ezkl's own stages."""
