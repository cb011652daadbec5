"""Model files, the static graph, what is known of it without running it, and data files."""
