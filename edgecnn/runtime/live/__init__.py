"""What becomes of a camera's results: the log, the unsure photos and the web page."""
