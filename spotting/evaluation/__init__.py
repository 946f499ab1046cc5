"""Scoring words against labels, by the benchmarks' own rules."""
