"""The network as every stage sees it: tensors, weights, layers and their graph."""
