"""Rotated boxes, word outlines, resampling and reading order."""
