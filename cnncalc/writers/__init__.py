"""Writes a network as a spec, or as a framework's source code."""
