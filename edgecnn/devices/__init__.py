"""Reach a board over SSH, check it, and install what it needs."""
