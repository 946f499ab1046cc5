"""The commands. Each imports what it needs when it runs, so that `spot --help` and `spot read` start fast."""
