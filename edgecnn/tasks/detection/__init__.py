"""Object detection: mAP, the gate, comparison and the photos to review."""
