"""The command line. Each command parses its flags, calls one function of `commands`, and prints the result."""
