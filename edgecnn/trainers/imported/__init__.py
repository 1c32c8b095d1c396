"""Make a run of a model that was trained elsewhere: a Keras file, or a float .tflite."""
