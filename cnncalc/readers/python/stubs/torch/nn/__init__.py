"""Stubs of `torch.nn`. Each layer declares its weights, and calls the function that PyTorch's layer calls."""
