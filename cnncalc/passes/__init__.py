"""Passes that simplify an imported graph: they fuse patterns into layers and remove nodes that have no effect."""
