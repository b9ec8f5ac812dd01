"""The commands. Each imports the library only after parsing its arguments, so that `--help` is instant.

Every command prints this information with `--help`, and its version with `--version`. Results go to stdout,
and messages to stderr. The exit status is 1 for bad input, 2 for bad usage, and 130 after Ctrl-C.
"""
