"""Learn from unlabelled photos (`--unlabelled`), which DINOv2 with a fitted head labels."""
