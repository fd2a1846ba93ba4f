"""Models of the runtimes that execute a network."""
