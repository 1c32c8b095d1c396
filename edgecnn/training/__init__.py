"""The one training loop, and the ways a classifier is trained on it."""
