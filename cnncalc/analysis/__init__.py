"""What can be worked out about a network without running it."""
