"""Searches over input sizes and variables."""
