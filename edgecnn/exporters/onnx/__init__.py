"""Export to ONNX, for TensorRT on a Jetson's GPU."""
