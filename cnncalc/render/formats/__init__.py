"""Serializes tables, one module for each output format."""
