"""Quantize a float .tflite, whichever framework it came from."""
