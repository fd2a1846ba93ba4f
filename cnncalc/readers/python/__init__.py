"""Reads a model from Python source, by running the source in a sandboxed process."""
