"""Measure the accuracy, latency and memory of model files, here or on a board."""
