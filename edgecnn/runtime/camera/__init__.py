"""Read frames from cameras, streams and files, and run a model on each."""
