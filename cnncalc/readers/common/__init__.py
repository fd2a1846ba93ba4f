"""The graph builder and the array operations that all model readers share."""
