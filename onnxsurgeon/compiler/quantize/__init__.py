"""From floats to the integer program: calibration, lowering, lookup tables and the search for a precision."""
