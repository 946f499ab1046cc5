"""Labelled images: label readers, scenes and shards."""
