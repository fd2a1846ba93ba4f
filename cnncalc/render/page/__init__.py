"""The interactive page of `explore`. Python computes the shapes, counts, index tables and values that it shows."""
