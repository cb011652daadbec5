"""Rules that save circuit rows. A model is correct without them."""
