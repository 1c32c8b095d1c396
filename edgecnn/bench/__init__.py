"""Measure model files on this machine or on a board."""
