"""Starting or joining a Ray cluster, and spreading work over it."""
