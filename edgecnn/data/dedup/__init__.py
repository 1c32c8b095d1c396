"""Near-duplicate detection, in NumPy and Pillow alone, so that a board can run it too."""
