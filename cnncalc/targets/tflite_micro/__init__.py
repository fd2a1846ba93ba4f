"""Flash and arena sizes on TFLite Micro."""
