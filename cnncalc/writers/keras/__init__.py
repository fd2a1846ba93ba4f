"""Writes a network as Keras source code."""
