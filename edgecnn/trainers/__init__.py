"""Take a run from its photos to a trained model, in Keras, in Ultralytics or by import."""
