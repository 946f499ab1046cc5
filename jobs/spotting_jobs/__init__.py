"""The `spot` command line and the training recipes."""
