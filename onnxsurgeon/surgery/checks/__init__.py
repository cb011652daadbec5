"""The comparison with the original in the real backends, and the search for what is to blame."""
