"""One training loop, for a single process and for every worker of a cluster alike."""
