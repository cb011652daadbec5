"""The commands other than fix. They return data; the command line prints it."""
