"""From a folder of photos to a verified int8 model, benchmarked on a Raspberry Pi or Jetson."""

__version__ = "0.5.0"
