"""Scoring a model against labels, and promoting it on that evidence."""
