"""What can be known of a static graph without running it: ranges, sizes, and what each input is for."""
