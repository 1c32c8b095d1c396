"""Frames from cameras, streams and files, and a model watching them."""
