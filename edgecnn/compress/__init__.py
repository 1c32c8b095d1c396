"""From a Keras model to verified .tflite files."""
