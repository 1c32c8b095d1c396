"""What is particular to training edgecnn's own detector: its head, its batches and its loss."""
