"""A training step in PyTorch on a CUDA GPU: its tensors, its workspaces and its caching allocator."""
