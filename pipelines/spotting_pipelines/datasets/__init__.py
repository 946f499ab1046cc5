"""Preparing, rendering and inspecting shards."""
