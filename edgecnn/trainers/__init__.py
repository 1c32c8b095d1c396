"""Take a run from its photos to a trained model: in Keras, in Ultralytics, or by import.

`protocol.Trainer` is what every trainer offers, and `lifecycle` starts and resumes their runs.
"""
