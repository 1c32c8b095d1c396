"""Hyperparameter sweeps: what to try, how trials rank, and how workers share them."""
