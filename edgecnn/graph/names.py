"""The names in a model that files and boards share with the Keras graph."""

INPUT = "image"
PROBABILITIES = "probabilities"
UNFAMILIARITY = "unfamiliarity"
BOXES = "boxes"
SCORES = "scores"
# A layer that an edit adds is named after the user's layer: "stem--gate".
DERIVED = "--"
