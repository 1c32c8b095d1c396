"""Structured channel pruning, unstructured sparsity and weight clustering."""
