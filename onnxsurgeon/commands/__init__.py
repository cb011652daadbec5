"""One public function per command. Each returns data, and the command line prints it."""
