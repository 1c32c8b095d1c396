"""Object detection: mAP, and the accuracy gate for detectors."""
