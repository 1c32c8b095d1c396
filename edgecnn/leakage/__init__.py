"""Prevent data leakage: no model is scored on a photo that shaped it."""
