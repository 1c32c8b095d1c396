"""Training in Ultralytics. It runs in a child process, and no other package imports it."""
