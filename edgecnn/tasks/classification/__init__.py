"""Image classification: metrics, the gate, comparison, confidence and label issues."""
