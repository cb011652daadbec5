"""Rules for values that fixed point cannot hold: very large ones, very small ones, and undefined ones."""
