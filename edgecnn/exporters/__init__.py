"""Turn a trained model into model files, and verify each at the accuracy gate.

There are three routes to int8: `from_graph` for a Keras model, `from_tflite` for a float .tflite,
and `onnx`. Each offers files to the one repair ladder in `ladder`, which `job.Gate` judges.
"""
