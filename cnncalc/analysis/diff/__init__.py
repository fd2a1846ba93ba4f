"""The differences between two networks."""
