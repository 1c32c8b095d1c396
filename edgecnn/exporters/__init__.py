"""Turn a trained model into model files, and verify each at the accuracy gate."""
