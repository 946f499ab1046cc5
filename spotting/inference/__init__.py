"""Engines that run a model's stages, and the export of their graphs."""
