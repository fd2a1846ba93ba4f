"""Builds the table of each command."""
