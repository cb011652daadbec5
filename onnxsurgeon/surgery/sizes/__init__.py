"""From flags and annotations to a number for every dimension."""
