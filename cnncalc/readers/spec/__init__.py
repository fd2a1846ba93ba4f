"""Reads YAML and JSON specs: `tree` parses the text, `entries` classifies each layer, `expander` builds the graph."""
