"""Receptive fields, total strides and tile overlaps."""
