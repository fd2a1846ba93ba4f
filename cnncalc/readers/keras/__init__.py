"""Reads Keras 2 and 3 models from their configs, without importing Keras."""
