"""Engines: what runs a network's stages."""
