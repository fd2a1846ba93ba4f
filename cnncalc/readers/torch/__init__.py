"""Reads PyTorch models by tracing them, with the installed library or with the stubs."""
