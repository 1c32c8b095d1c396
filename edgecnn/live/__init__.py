"""The calling machine's end of `edgecnn camera`: the log, the unsure photos and the web page."""
