"""Adds causes and fixes to errors, and finds warnings."""
