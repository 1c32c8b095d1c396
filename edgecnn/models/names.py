"""The names of a model's ends, which files and boards share with the Keras graph."""

INPUT = "image"
PROBABILITIES = "probabilities"
