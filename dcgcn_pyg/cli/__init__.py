"""The commands. Each imports the library only after parsing its arguments, so that `--help` is instant."""
