"""Stubs of `torch.utils`."""
