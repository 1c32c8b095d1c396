"""The command line. Each command parses, calls the function of `edgecnn.api`, and prints.

Whatever only printing needs is imported late, so that `--help` stays quick.
"""
