"""Architectures, their pretrained weights, and edits to their graphs."""
