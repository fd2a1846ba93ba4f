"""Memory at inference and in a training step."""
