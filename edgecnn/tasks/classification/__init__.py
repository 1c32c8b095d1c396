"""Image classification: confidence calibration, mistakes and label issues."""
